import { useMemo, useRef } from "preact/hooks";
import type { Item } from "../api";
import { useKept } from "../hooks/useKept";

type Show = (id: number) => Item | undefined;

/**
 * The selected images of a list. They hold still until they are acted on: a prediction that
 * changes meanwhile neither takes one out of the grid nor changes the class that it is shown in.
 */
export function useSelection(name: string, listed: number[], live: Show, initial: number[]) {
  const asShown = (ids: number[]) => new Map(ids.map((id) => [id, live(id)]));
  const [held, setHeld] = useKept(`${name}/selection`, asShown(initial));
  const before = useRef(listed);

  const ids = useMemo(() => {
    const present = new Set(held.size ? listed : []);
    const merged = [...listed];
    before.current.forEach((id, place) => {
      if (held.has(id) && !present.has(id)) merged.splice(place, 0, id);
    });
    return merged;
  }, [listed, held]);
  before.current = ids;

  const selected = useMemo(() => {
    const present = new Set(held.size ? ids : []);
    return new Set([...held.keys()].filter((id) => present.has(id)));
  }, [ids, held]);

  function show(id: number) {
    const now = live(id);
    const then = held.get(id);
    return now?.source === "model" && then?.source === "model"
      ? { ...now, label: then.label, confidence: then.confidence }
      : now;
  }

  const select = (wanted: number[]) => setHeld(new Map(wanted.map((id) => [id, show(id)])));
  return { ids, selected, select, show };
}
