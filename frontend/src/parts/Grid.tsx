// A grid of any length. Only the rows in view exist, and selection works on places, not elements.

import { signal } from "@preact/signals";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Item } from "../api";
import { useItems, useKeys, useSize } from "../hooks";
import { current } from "../store";
import { percent } from "../words";
import { Dot, Icon, Name, Thumb } from "./basics";

const GAP = 10;
const MARGIN = 20;
const CAPTION = { line: 14, padding: 13, letter: 8, inset: 26, maxLines: 3 }; // pixels
const SPARE_ROWS = 2;
const DRAG_FROM = 6; // pixels, under which a press is a click
const REASONS = { cluster: "Unseen cluster", unexplored: "Unexplored", "close call": "Close call" };

export const tileSize = signal(132);

interface Props {
  ids: number[];
  selected: Set<number>;
  onSelect: (ids: Set<number>) => void;
  onOpen: (id: number) => void;
  fixed?: Map<number, Item>; // details that do not follow the predictions
  only?: string; // the class of all the images, if they share one
}

type Point = { x: number; y: number };

export function Grid({ ids, selected, onSelect, onOpen, fixed, only }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(frame);
  const [firstRow, setFirstRow] = useState(0);
  const [band, setBand] = useState<[Point, Point] | null>(null);
  const cursor = useRef({ anchor: 0, at: -1 });

  const room = width - 2 * MARGIN + GAP;
  const columns = Math.max(3, Math.round(room / (tileSize.value + GAP)));
  const across = Math.max(room / columns, 40);
  const letters = Math.max(4, Math.floor((across - GAP - CAPTION.inset) / CAPTION.letter));
  const longest = Math.max(
    0,
    ...(only ? [only] : current().classes.map((c) => c.label)).map((label) => label.length),
  );
  const lines = Math.min(Math.ceil(longest / letters), CAPTION.maxLines) || 1;
  const down = across + CAPTION.padding + lines * CAPTION.line;
  const rows = Math.ceil(ids.length / columns);
  const start = Math.max(0, firstRow - SPARE_ROWS) * columns;
  const visible = ids.slice(
    start,
    start + (Math.ceil(height / down) + 1 + 2 * SPARE_ROWS) * columns,
  );
  const live = useItems(fixed ? [] : visible);

  const follow = () => setFirstRow(Math.floor((frame.current?.scrollTop ?? 0) / down));
  useEffect(follow, [down, ids.length]);

  const range = (a: number, b: number) => ids.slice(Math.min(a, b), Math.max(a, b) + 1);

  function click(at: number, event: MouseEvent) {
    const id = ids[at] as number;
    const next = new Set(selected);
    if (event.shiftKey) range(cursor.current.anchor, at).forEach((each) => next.add(each));
    else if (!next.delete(id)) next.add(id);
    cursor.current = { anchor: event.shiftKey ? cursor.current.anchor : at, at };
    onSelect(next);
  }

  function step(by: number, event: KeyboardEvent) {
    const from = cursor.current.at;
    const at = Math.max(0, Math.min(from < 0 ? firstRow * columns : from + by, ids.length - 1));
    cursor.current = { anchor: event.shiftKey && from >= 0 ? cursor.current.anchor : at, at };
    onSelect(new Set(range(cursor.current.anchor, at)));
    const [view, top] = [frame.current as HTMLElement, Math.floor(at / columns) * down];
    view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + down + GAP - height));
  }

  function under(a: Point, b: Point) {
    const span = (p: number, q: number, pitch: number, count: number) => {
      const first = Math.max(0, Math.floor((Math.min(p, q) + GAP) / pitch));
      const last = Math.min(count - 1, Math.floor(Math.max(p, q) / pitch));
      return Array.from({ length: last - first + 1 }, (_, n) => first + n);
    };
    const crossed = span(a.x - MARGIN, b.x - MARGIN, across, columns);
    return span(a.y, b.y, down, rows).flatMap((row) =>
      crossed.flatMap((column) => ids[row * columns + column] ?? []),
    );
  }

  function press(pressed: PointerEvent) {
    const view = frame.current as HTMLElement;
    const place = ({ clientX, clientY }: PointerEvent): Point => {
      const { left, top } = view.getBoundingClientRect();
      return {
        x: Math.min(clientX - left, width - 1),
        y: Math.min(clientY - top + view.scrollTop, Math.max(rows * down, height - 4)),
      };
    };
    if (pressed.button || pressed.pointerType === "touch" || place(pressed).x >= width - 1) return;
    const [origin, stop] = [place(pressed), new AbortController()];
    function drag(moved: PointerEvent) {
      const to = place(moved);
      const dragging = view.hasPointerCapture(moved.pointerId);
      if (!dragging && Math.hypot(to.x - origin.x, to.y - origin.y) < DRAG_FROM) return;
      view.setPointerCapture(moved.pointerId); // which also keeps the release from being a click
      const y = to.y - view.scrollTop;
      view.scrollTop += Math.min(y, 0) + Math.max(y - height, 0);
      setBand([origin, to]);
      onSelect(new Set([...selected, ...under(origin, to)]));
    }
    addEventListener("pointermove", drag, { signal: stop.signal });
    addEventListener("pointerup", () => (stop.abort(), setBand(null)), { signal: stop.signal });
  }

  useKeys({
    ArrowLeft: (event) => step(-1, event),
    ArrowRight: (event) => step(1, event),
    ArrowUp: (event) => step(-columns, event),
    ArrowDown: (event) => step(columns, event),
    Home: (event) => step(-ids.length, event),
    End: (event) => ((cursor.current.at = 0), step(ids.length, event)),
    "mod+a": () => onSelect(new Set(ids)),
    Escape: () => onSelect(new Set()),
    " ": () => ids.length && onOpen([...selected].at(-1) ?? ids[start] ?? 0),
  });

  const box = (left: number, top: number, wide: number, high: number) => ({
    transform: `translate(${left}px, ${top}px)`,
    width: `${wide}px`,
    height: `${high}px`,
  });

  return (
    <div class="grid" ref={frame} onScroll={follow} onPointerDown={press}>
      <div
        role="listbox"
        aria-label="Images"
        aria-multiselectable
        style={{ height: `${rows * down}px` }}
      >
        {visible.map((id, offset) => {
          const at = start + offset;
          const [left, top] = [MARGIN + (at % columns) * across, Math.floor(at / columns) * down];
          const item = (fixed ?? live).get(id);
          return (
            <div
              key={id}
              class="tile"
              role="option"
              aria-selected={selected.has(id)}
              title={item?.path}
              style={box(left, top, across - GAP, down - GAP)}
              onClick={(event) => click(at, event)}
              onDblClick={() => onOpen(id)}
            >
              <Thumb id={id} />
              {item && <Caption item={item} room={lines * (letters + 1)} />}
              <button
                class="open"
                tabIndex={-1}
                aria-label="Open"
                onClick={(event) => (event.stopPropagation(), onOpen(id))}
              >
                <Icon name="open" />
              </button>
            </div>
          );
        })}
        {band && (
          <div
            class="band"
            style={box(
              Math.min(band[0].x, band[1].x),
              Math.min(band[0].y, band[1].y),
              Math.abs(band[0].x - band[1].x),
              Math.abs(band[0].y - band[1].y),
            )}
          />
        )}
      </div>
    </div>
  );
}

function Caption({ item, room }: { item: Item; room: number }) {
  const note = item.suggested
    ? `Looks like ${item.suggested}`
    : item.reason && REASONS[item.reason];
  return (
    <>
      {note && (
        <span class="note" title={note}>
          {note}
        </span>
      )}
      <div class="caption">
        <Dot label={item.label} />
        <Name label={item.label} room={room} />
        <span class="standing">
          {" "}
          {item.source === "person" ? (
            <span class="decided" role="img" aria-label="Decided">
              <Icon name="check" />
            </span>
          ) : (
            <small>{percent(item.confidence)}</small>
          )}
        </span>
      </div>
    </>
  );
}
