import { useMemo, useState } from "preact/hooks";
import { route } from "../state/route";

const boxes = new Map<string, { current: unknown }>();

/** Like `useRef`, but the value is there again when Back returns to this view. */
export function useKeptRef<T>(name: string, initial: T) {
  return useMemo(() => {
    const key = `${route.peek().visit}/${name}`;
    if (!boxes.has(key)) boxes.set(key, { current: initial });
    return boxes.get(key) as { current: T };
  }, [name]);
}

/** Like `useState`, but the value is there again when Back returns to this view. */
export function useKept<T>(name: string, initial: T): [T, (value: T) => void] {
  const box = useKeptRef(name, initial);
  const [, redraw] = useState({});
  function set(value: T) {
    box.current = value;
    redraw({});
  }
  return [box.current, set];
}
