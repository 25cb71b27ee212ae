// Selecting with clicks and keys.

import { useKeptRef } from "../hooks/useKept";
import { useKeys } from "../hooks/useKeys";

interface Props {
  name: string;
  ids: number[];
  selected: Set<number>;
  onSelect: (ids: number[]) => void;
  columns: number;
  firstInView: () => number;
  reveal: (place: number) => void;
}

interface Cursor {
  id: number;
  anchor: number; // the id at which a range starts
  among: number[]; // the grid as it was then
}

/** Returns what a click on a tile does. */
export function useCursor({ name, ids, selected, onSelect, columns, firstInView, reveal }: Props) {
  const cursor = useKeptRef<Cursor | null>(`${name}/cursor`, null);

  function rangeTo(place: number) {
    const anchor = ids.indexOf(cursor.current?.anchor ?? -1);
    const from = anchor < 0 ? place : anchor;
    return ids.slice(Math.min(from, place), Math.max(from, place) + 1);
  }

  function moveTo(place: number, extending: boolean) {
    const id = ids[place] as number;
    const anchor = extending ? (cursor.current?.anchor ?? id) : id;
    cursor.current = { id, anchor, among: ids };
  }

  function placeAfter(by: number) {
    if (!cursor.current) return firstInView();
    const { id, among } = cursor.current;
    if (ids.includes(id)) return ids.indexOf(id) + by;
    // The image has left the grid. The one that took its place is the next, and is not skipped.
    const present = new Set(ids);
    const successor = among.slice(among.indexOf(id)).find((each) => present.has(each));
    const gap = successor === undefined ? ids.length : ids.indexOf(successor);
    return by === 1 ? gap : gap + by;
  }

  function select(wanted: number, { shiftKey }: KeyboardEvent) {
    if (!ids.length) return;
    const place = Math.max(0, Math.min(wanted, ids.length - 1));
    moveTo(place, shiftKey);
    onSelect(rangeTo(place));
    reveal(place);
  }

  useKeys({
    ArrowLeft: (event) => select(placeAfter(-1), event),
    ArrowRight: (event) => select(placeAfter(1), event),
    ArrowUp: (event) => select(placeAfter(-columns), event),
    ArrowDown: (event) => select(placeAfter(columns), event),
    Home: (event) => select(0, event),
    End: (event) => select(ids.length, event),
    "mod+a": () => onSelect(ids),
    Escape: () => onSelect([]),
  });

  return function click(place: number, { shiftKey }: MouseEvent) {
    const id = ids[place] as number;
    moveTo(place, shiftKey);
    if (shiftKey) onSelect([...selected, ...rangeTo(place)]);
    else if (selected.has(id)) onSelect([...selected].filter((each) => each !== id));
    else onSelect([...selected, id]);
  };
}
