// One page of images to answer. Corrections are saved as they are made; Enter answers the rest.

import { useState } from "preact/hooks";
import type { Item } from "../api";
import { Bench } from "../grid/Bench";
import { useSeen } from "../hooks/useSeen";
import { itemOf, useItems } from "../state/items";
import { classWithId } from "../state/overview";
import { dropSheet, keepSheet, type Sheet } from "../state/sheets";

export const PAGE = 20;

export interface Answers {
  all: { first: Item; now: Item }[]; // as first shown, and as shown now
  open: Item[]; // not answered yet
  selected: number[];
}

export interface Finish {
  text: string;
  /** Resolves to whether the next page may come. */
  save: () => Promise<unknown>;
}

interface Props {
  sheet: Sheet;
  isAnswered: (now: Item, first: Item) => boolean;
  finish: (answers: Answers) => Finish | undefined;
  hint: string;
  about?: string;
  needsClass?: boolean;
  onSkip?: (ids: number[]) => void;
}

export function SheetBench({ sheet, isAnswered, finish, onSkip, ...bench }: Props) {
  const entries = new Map(sheet.entries.map((entry) => [entry.item.id, entry]));
  const ids = [...entries.keys()].filter((id) => !sheet.skipped.includes(id));
  const [saving, setSaving] = useState(false);
  const seen = useSeen(ids, sheet.entries);
  useItems(ids);

  /** The image as it was first shown, under its class's present name. */
  function first(id: number): Item | undefined {
    const entry = entries.get(id);
    if (!entry) return undefined;
    const label = classWithId(entry.classId)?.label ?? itemOf(id)?.label ?? entry.item.label;
    return { ...entry.item, label };
  }

  function show(id: number): Item | undefined {
    const now = itemOf(id);
    const then = first(id);
    if (!now || !then) return now ?? then;
    if (now.source === "model") return { ...then, source: "model", rejected: now.rejected };
    return isAnswered(now, then) ? now : then;
  }

  const all = ids.map((id) => ({ first: first(id) as Item, now: show(id) as Item }));
  const open = all.filter(({ first, now }) => !isAnswered(now, first)).map(({ now }) => now);
  const loaded = ids.every((id) => itemOf(id));

  async function turn(save: Finish["save"]) {
    setSaving(true);
    const saved = await save();
    setSaving(false);
    if (saved) dropSheet(sheet.name);
  }

  function primary(selected: number[]) {
    const ending = finish({ all, open, selected });
    const disabled = saving || !seen || !loaded;
    return ending && { text: ending.text, disabled, run: () => turn(ending.save) };
  }

  function skip(skipped: number[]) {
    keepSheet({ ...sheet, skipped: [...sheet.skipped, ...skipped] });
    onSkip?.(skipped);
  }

  const name = `${sheet.name}/${sheet.entries[0]?.item.id}`;
  return <Bench key={name} {...{ name, ids, show, primary }} onSkip={onSkip && skip} {...bench} />;
}
