// A grid of any length. Only the rows in view exist.

import { signal } from "@preact/signals";
import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Item } from "../api";
import { useKeptRef } from "../hooks/useKept";
import { useKeys } from "../hooks/useKeys";
import { useSize } from "../hooks/useSize";
import { Icon } from "../parts/Icon";
import { Thumb } from "../parts/Thumb";
import { useItems } from "../state/items";
import { current } from "../state/overview";
import { Caption } from "./Caption";
import { cornerOf, GAP, measure, measureToFit, type Point } from "./geometry";
import { useCursor } from "./useCursor";
import { useDrag } from "./useDrag";

const SPARE_ROWS = 2;

const TILE_SIZE = 140;

export const tileSize = signal(TILE_SIZE);

interface Props {
  name: string; // under which its place is kept for Back
  ids: number[];
  show: (id: number) => Item | undefined;
  selected: Set<number>;
  onSelect: (ids: number[]) => void;
  onOpen: (id: number) => void;
  onDrop: (ids: number[], label: string) => void;
  about?: string; // the class that the view is about
  frame: RefObject<HTMLDivElement | null>;
  fit: boolean; // try to show all the images at once
  onReachEnd: () => void; // the last row has come into view
}

const box = ({ x, y }: Point, width: number, height: number) => ({
  transform: `translate(${x}px, ${y}px)`,
  width: `${width}px`,
  height: `${height}px`,
});

const bandBox = ([a, b]: [Point, Point]) =>
  box({ x: Math.min(a.x, b.x), y: Math.min(a.y, b.y) }, Math.abs(a.x - b.x), Math.abs(a.y - b.y));

export function Grid(props: Props) {
  const { name, ids, show, selected, onSelect, onOpen, onDrop, about, frame, fit } = props;
  const { width, height } = useSize(frame);
  const longestName = current().classes.reduce((most, c) => Math.max(most, c.label.length), 0);
  // The bar below may grow with a selection, and the tiles must not move under the pointer then.
  const room = useRef(0);
  if (!selected.size || !room.current) room.current = height;
  const count = useRef(ids.length).current;
  const geometry =
    fit && tileSize.value === TILE_SIZE
      ? measureToFit({ width, height: room.current }, TILE_SIZE, longestName, count)
      : measure(width, tileSize.value, longestName);
  const { columns, across, down } = geometry;

  const scrollTop = useKeptRef(`${name}/scroll`, 0);
  const [firstRow, setFirstRow] = useState(0);
  function scrolled() {
    scrollTop.current = (frame.current as HTMLElement).scrollTop;
    setFirstRow(Math.floor(scrollTop.current / down));
    const middleOfLast = cornerOf(geometry, ids.length - 1).y + across / 2;
    if (scrollTop.current + height > middleOfLast) props.onReachEnd();
  }
  useLayoutEffect(() => {
    if (!width) return;
    (frame.current as HTMLElement).scrollTop = scrollTop.current;
    scrolled();
  }, [down, columns, height]);

  const start = Math.max(0, firstRow - SPARE_ROWS) * columns;
  const rowsDrawn = Math.ceil(height / down) + 1 + 2 * SPARE_ROWS;
  const visible = ids.slice(start, start + rowsDrawn * columns);
  useItems(visible);

  function reveal(place: number) {
    const view = frame.current as HTMLElement;
    const top = cornerOf(geometry, place).y;
    view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + down + GAP - height));
  }

  const firstInView = () => firstRow * columns;
  const click = useCursor({ name, ids, selected, onSelect, columns, firstInView, reveal });
  const { band, press } = useDrag({ frame, geometry, ids, selected, onSelect, onDrop });
  useKeys({ " ": () => ids.length && onOpen([...selected].at(-1) ?? ids[firstInView()] ?? 0) });

  function open(event: MouseEvent, id: number) {
    event.stopPropagation();
    onOpen(id);
  }

  return (
    <div class="grid" ref={frame} onScroll={scrolled} onPointerDown={press}>
      <div
        role="listbox"
        aria-label="Images"
        aria-multiselectable
        style={{ height: `${Math.ceil(ids.length / columns) * down}px` }}
      >
        {visible.map((id, offset) => {
          const item = show(id);
          return (
            <div
              key={id}
              class="tile"
              role="option"
              data-id={id}
              aria-selected={selected.has(id)}
              title={item?.path}
              style={box(cornerOf(geometry, start + offset), across - GAP, down - GAP)}
              onClick={(event) => click(start + offset, event)}
              onDblClick={() => onOpen(id)}
            >
              <Thumb id={id} />
              {item && <Caption item={item} room={geometry.letters} about={about} />}
              <button class="open" tabIndex={-1} aria-label="Open" onClick={(e) => open(e, id)}>
                <Icon name="open" />
              </button>
            </div>
          );
        })}
        {band && <div class="band" style={bandBox(band)} />}
      </div>
    </div>
  );
}
