// A sheet is one page of images that a view asks about. It stays as it was first shown until it is
// finished, whatever is predicted meanwhile. Once begun, it also outlasts a reload.

import { signal } from "@preact/signals";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import type { Item } from "../api";
import { classOf, revision } from "./overview";
import { idle } from "./queue";
import { load, save } from "./stored";

export interface Sheet {
  name: string; // of the view that it belongs to
  entries: { item: Item; classId?: number }[];
  skipped: number[];
  last: boolean; // the view has found what it looked for, and this page is an extra
}

export type Page = { images: Item[]; done?: boolean };

/** The sheet of the view that is open. */
export const sheet = signal<Sheet | null>(null);

// A spot check that was begun must be finished, in whichever tab: its mistakes are decided
// already, so a new draw would leave them out and flatter the estimate.
const storageOf = (name: string) => (name === "sample" ? localStorage : sessionStorage);

/** Keep a sheet until it is finished, and show it if its view is open. */
export function keepSheet(kept: Sheet) {
  save(storageOf(kept.name), `sheet/${kept.name}`, kept);
  if (openName === kept.name) sheet.value = kept;
}

/** Its view then asks for the next one. */
export function dropSheet(name: string) {
  save(storageOf(name), `sheet/${name}`, null);
  if (openName === name) sheet.value = null;
}

let openName: string | null = null;

/** The view's unfinished sheet if it has one, and otherwise a new one from `ask`. */
export function useSheet(name: string, ask: () => Promise<Page>) {
  const [error, setError] = useState<string>();
  useLayoutEffect(() => {
    openName = name;
    sheet.value = load<Sheet>(storageOf(name), `sheet/${name}`);
    return () => {
      openName = null;
      sheet.value = null;
    };
  }, [name]);

  const shown = sheet.value?.name === name ? sheet.value : null;
  // With nothing to show, any change is a reason to ask again.
  const attempt = shown?.entries.length ? null : revision.value;
  useEffect(() => {
    const isWanted = () => openName === name && !sheet.value?.entries.length;
    let latest = true;
    async function turn() {
      await idle();
      if (!latest || !isWanted()) return;
      const { images, done = false } = await ask();
      if (!latest || !isWanted()) return;
      const entries = images.map((item) => ({ item, classId: classOf(item.label)?.cluster }));
      sheet.value = { name, entries, skipped: [], last: done };
      setError(undefined);
    }
    turn().catch((failure: Error) => setError(failure.message));
    return () => void (latest = false);
  }, [name, attempt, shown === null]);
  return { sheet: shown, error };
}
