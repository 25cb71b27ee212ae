import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { get, type Item, type Query } from "./api";
import { current, dialog, trouble } from "./store";

const SETTLE_MS = 50; // of no scrolling, before asking for what is in view
const IDS_AT_ONCE = 1000;

export interface Loaded<T> {
  data?: T;
  error?: string;
}

/** A route's reply, asked for again when `version` changes. The last one stays meanwhile. */
export function useReply<T>(route: string, query: Query, version: unknown): Loaded<T> {
  const [loaded, setLoaded] = useState<Loaded<T>>({});
  useEffect(() => {
    let wanted = true;
    get<T>(route, query).then(
      (data) => wanted && setLoaded({ data }),
      (error: Error) => wanted && setLoaded({ error: error.message }),
    );
    return () => void (wanted = false);
  }, [route, JSON.stringify(query), version, loaded.error !== undefined && !trouble.value]);
  return loaded;
}

export async function fetchItems(ids: number[]): Promise<Item[]> {
  const items = [];
  for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
    const part = ids.slice(start, start + IDS_AT_ONCE).join();
    items.push(...(await get<{ images: Item[] }>("items", { ids: part })).images);
  }
  return items;
}

/** The details of the items in view, as they arrive. */
export function useItems(ids: number[]): Map<number, Item> {
  const [items, setItems] = useState(new Map<number, Item>());
  useEffect(() => {
    let wanted = true;
    const timer = setTimeout(async () => {
      const found = await fetchItems(ids).catch(() => []); // the banner tells of a lost server
      if (wanted) setItems(new Map(found.map((item) => [item.id, item])));
    }, SETTLE_MS);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [ids.join(), current().step, !trouble.value]);
  return items;
}

export type Keys = Record<string, ((event: KeyboardEvent) => unknown) | false | undefined>;

/** Shortcuts such as `c`, `Enter` or `mod+z`. An open dialog silences all but its own. */
export function useKeys(keys: Keys, { inDialog = false } = {}) {
  const latest = useRef(keys);
  latest.current = keys;
  useLayoutEffect(() => {
    function press(event: KeyboardEvent) {
      const target = event.target as Element;
      if (Boolean(dialog.peek()) !== inDialog || event.defaultPrevented || event.altKey) return;
      if (target.matches("input:not([type=range]), select")) return;
      if (event.key === "Enter" && target.matches("button, a") && byKeyboard) return;
      const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
      const run = latest.current[event.ctrlKey || event.metaKey ? `mod+${key}` : key];
      if (!run) return;
      event.preventDefault();
      if (!event.repeat || key.startsWith("Arrow")) run(event);
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

// Enter presses a button that was reached with Tab, but not one that merely was last clicked.
let byKeyboard = false;
addEventListener("keydown", ({ key }) => (byKeyboard ||= key === "Tab"));
addEventListener("pointerdown", () => (byKeyboard = false));

export function useSize(element: RefObject<HTMLElement | null>) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const watched = element.current as HTMLElement;
    const measure = () => setSize({ width: watched.clientWidth, height: watched.clientHeight });
    const observer = new ResizeObserver(measure);
    measure();
    observer.observe(watched);
    return () => observer.disconnect();
  }, []);
  return size;
}
