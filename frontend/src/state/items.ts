// The details of items, with this tab's latest decisions laid over them so that they show at once.

import { computed, signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { get, type Item } from "../api";
import { revision } from "./overview";

/** `label: null` takes back all that was decided on the item. */
export type Decision = { id: number; label: string | null } | { id: number; not: string };

interface Batch {
  decisions: Decision[];
  knownFrom: number; // the first revision whose replies include them; Infinity until saved
}

const SETTLE_MS = 40; // of no scrolling, before asking for what is in view
const IDS_AT_ONCE = 1000;
const KEPT_BATCHES = 50;
const KEPT_ITEMS = 5000;

const fetched = signal(new Map<number, { item: Item; revision: number }>());
const batches = signal<Batch[]>([]);

const batchesByItem = computed(() => {
  const found = new Map<number, { decision: Decision; knownFrom: number }[]>();
  for (const { decisions, knownFrom } of batches.value) {
    for (const decision of decisions) {
      found.set(decision.id, [...(found.get(decision.id) ?? []), { decision, knownFrom }]);
    }
  }
  return found;
});

/** Show decisions now. Call the result once it is known whether they were saved. */
export function showAtOnce(decisions: Decision[]) {
  const batch = { decisions, knownFrom: Infinity };
  const recent = batches.value.filter(
    (each, n, all) => each.knownFrom === Infinity || n >= all.length - KEPT_BATCHES,
  );
  batches.value = [...recent, batch];
  return (saved: boolean) => {
    batch.knownFrom = revision.value + 1;
    batches.value = batches.value.filter((each) => saved || each !== batch);
  };
}

/** After an undo, saved decisions may no longer hold. */
export function forgetSaved() {
  batches.value = batches.value.filter(({ knownFrom }) => knownFrom === Infinity);
}

/** This tab's decisions on an item that a reply of that revision cannot include. */
export function decisionsSince(id: number, since: number): Decision[] {
  const all = batchesByItem.value.get(id) ?? [];
  return all.filter(({ knownFrom }) => knownFrom > since).map(({ decision }) => decision);
}

function applied(item: Item, decision: Decision): Item {
  if ("not" in decision) {
    const source = item.label === decision.not ? "model" : item.source;
    return { ...item, source, rejected: [...item.rejected, decision.not] };
  }
  const { label } = decision;
  if (label === null) return { ...item, source: item.labelled ? "person" : "model", rejected: [] };
  return {
    ...item,
    label,
    source: "person",
    checked: item.source === "person" && item.label === label,
    rejected: item.rejected.filter((each) => each !== label),
  };
}

export function itemOf(id: number): Item | undefined {
  const entry = fetched.value.get(id);
  return entry && decisionsSince(id, entry.revision).reduce(applied, entry.item);
}

export async function fetchItems(ids: number[]): Promise<Item[]> {
  const items = [];
  for (let start = 0; start < ids.length; start += IDS_AT_ONCE) {
    const reply = await get("items", { ids: ids.slice(start, start + IDS_AT_ONCE).join() });
    items.push(...reply.images);
  }
  return items;
}

/** Keep what a reply of that revision said of some items. */
export function remember(items: Item[], revision: number) {
  const next = new Map([...fetched.value].slice(-KEPT_ITEMS));
  for (const item of items) {
    if ((next.get(item.id)?.revision ?? 0) > revision) continue;
    next.delete(item.id); // which moves it to the end, among those that are kept
    next.set(item.id, { item, revision });
  }
  fetched.value = next;
}

/** Keep `itemOf` up to date for these items. */
export function useItems(ids: number[]) {
  const now = revision.value;
  useEffect(() => {
    const timer = setTimeout(async () => {
      const stale = ids.filter((id) => fetched.value.get(id)?.revision !== now);
      const items = await fetchItems(stale).catch(() => []); // the banner tells of a lost server
      if (items.length) remember(items, now);
    }, SETTLE_MS);
    return () => clearTimeout(timer);
  }, [ids.join(), now]);
}
