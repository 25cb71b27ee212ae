// Where the review stands, as the server last said.

import { batch, computed, signal } from "@preact/signals";
import { type Class, get, type Overview, type Refusal } from "../api";
import { nthColour } from "../colours";

export const overview = signal<Overview | null>(null);
export const trouble = signal<Refusal | null>(null);

/** Rises whenever replies may be out of date: after any tab's step, and when the server is back. */
export const revision = signal(0);

/** The overview, for the parts that are only shown once there is one. */
export const current = () => overview.value as Overview;

const byLabel = computed(() => new Map(current().classes.map((each) => [each.label, each])));
const colours = computed(() => {
  const oldestFirst = current().classes.toSorted((a, b) => a.cluster - b.cluster);
  return new Map(oldestFirst.map(({ label }, n) => [label, nthColour(n)]));
});

/** The id of the class that each name stood for when this tab last saw it. */
const lastIds = new Map<string, number>();

export const classOf = (label: string) => byLabel.value.get(label);
export const colourOf = (label: string) => colours.value.get(label);

export function classWithId(id: number | undefined): Class | undefined {
  return id === undefined ? undefined : current().classes.find((c) => c.clusters.includes(id));
}

/** The class that has this name, or that had it before a rename or a merge. */
export const follow = (label: string) => classOf(label) ?? classWithId(lastIds.get(label));

let latestRequest = 0;

export async function refresh() {
  const request = ++latestRequest;
  try {
    const fresh = await get("state");
    if (request === latestRequest) batch(() => accept(fresh));
  } catch (error) {
    if (request === latestRequest) trouble.value = error as Refusal;
  }
}

function accept(fresh: Overview) {
  const changed = JSON.stringify(fresh) !== JSON.stringify(overview.value);
  if (changed || trouble.value) revision.value += 1;
  if (changed) overview.value = fresh;
  trouble.value = null;
  for (const { label, cluster } of fresh.classes) lastIds.set(label, cluster);
}
