// Dragging draws a band that selects. It carries images instead if it starts on a selected one, or
// once it reaches the sidebar, where they can be dropped on a class.

import { signal } from "@preact/signals";
import type { RefObject } from "preact";
import { useState } from "preact/hooks";
import { type Geometry, placesUnder, type Point } from "./geometry";

const DRAG_FROM = 6; // pixels, under which a press is a click

/** The images under the pointer, and the class that they would be dropped on. */
export const carried = signal<(Point & { ids: number[]; label?: string }) | null>(null);

interface Props {
  frame: RefObject<HTMLElement | null>;
  geometry: Geometry;
  ids: number[];
  selected: Set<number>;
  onSelect: (ids: number[]) => void;
  onDrop: (ids: number[], label: string) => void;
}

export function useDrag({ frame, geometry, ids, selected, onSelect, onDrop }: Props) {
  const [band, setBand] = useState<[Point, Point] | null>(null);

  function press(pressed: PointerEvent) {
    const view = frame.current as HTMLElement;
    const bottom = view.scrollHeight - 4;
    const inGrid = ({ clientX, clientY }: PointerEvent): Point => {
      const { left, top } = view.getBoundingClientRect();
      return { x: clientX - left, y: Math.min(clientY - top + view.scrollTop, bottom) };
    };
    const origin = inGrid(pressed);
    const onScrollbar = origin.x >= view.clientWidth;
    if (pressed.button || pressed.pointerType === "touch" || onScrollbar) return;
    const tile = (pressed.target as Element).closest<HTMLElement>("[data-id]");
    const grabbed = tile ? Number(tile.dataset.id) : null;

    function stretchBand(to: Point) {
      const y = to.y - view.scrollTop;
      view.scrollTop += Math.min(y, 0) + Math.max(y - view.clientHeight, 0);
      const touched = placesUnder(geometry, origin, to).flatMap((place) => ids[place] ?? []);
      carried.value = null;
      setBand([origin, to]);
      onSelect([...selected, ...touched]);
    }

    function drag(moved: PointerEvent) {
      const to = inGrid(moved);
      const begun = view.hasPointerCapture(moved.pointerId);
      if (!begun && Math.hypot(to.x - origin.x, to.y - origin.y) < DRAG_FROM) return;
      view.setPointerCapture(moved.pointerId); // which also keeps the release from being a click
      const under = document.elementFromPoint(moved.clientX, moved.clientY);
      if (grabbed === null || !(selected.has(grabbed) || under?.closest("nav"))) {
        return stretchBand(to);
      }
      setBand(null);
      onSelect([...selected]);
      carried.value = {
        ids: selected.has(grabbed) ? [...selected] : [grabbed],
        label: under?.closest<HTMLElement>("[data-class]")?.dataset.class,
        x: moved.clientX,
        y: moved.clientY,
      };
    }

    const listening = new AbortController();
    function release({ type }: PointerEvent) {
      const dropped = carried.value;
      listening.abort();
      setBand(null);
      carried.value = null;
      if (type === "pointerup" && dropped?.label !== undefined) onDrop(dropped.ids, dropped.label);
    }
    addEventListener("pointermove", drag, { signal: listening.signal });
    addEventListener("pointerup", release, { signal: listening.signal });
    addEventListener("pointercancel", release, { signal: listening.signal });
  }

  return { band, press };
}
