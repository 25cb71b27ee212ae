// What a person can change. Each action is queued, shown at once, and reported when it is saved.

import { type Change, post, type Schemas } from "../api";
import { counted } from "../words";
import { type Decision, fetchItems, showAtOnce } from "./items";
import { fail, namingQuestion, toast } from "./messages";
import { follow } from "./overview";
import { enqueue } from "./queue";
import { route } from "./route";
import { keepSheet, sheet } from "./sheets";
import { record } from "./undo";

export const JUNK = "junk";

interface ActOptions {
  shows?: Decision[];
  finishesSheet?: boolean;
  onFailure?: (error: Error) => void; // in place of the usual message
}

/** Resolves to null if the change was refused. */
export function act(send: () => Promise<Change>, options: ActOptions = {}) {
  const { shows = [], finishesSheet, onFailure } = options;
  const item = shows.length === 1 ? shows[0]?.id : undefined;
  const place = { route: route.value, sheet: sheet.value, finishesSheet, item };
  if (place.sheet) keepSheet(place.sheet);
  const settle = showAtOnce(shows);
  return enqueue(async () => {
    try {
      const change = await send();
      settle(true);
      report(change);
      if (change.recorded) record(change, place);
      return change;
    } catch (error) {
      settle(false);
      if (onFailure) onFailure(error as Error);
      else fail(`Not saved. ${(error as Error).message}`);
      return null;
    }
  });
}

function report({ summary, step, changed, recorded, question }: Change) {
  const others = changed ? ` · ${counted(changed, "other prediction")} changed` : "";
  toast.value = { text: summary + others, step: recorded ? step : undefined };
  namingQuestion.value = question;
}

/** A class may have been renamed between a key press and its turn in the queue. */
export const nameNow = (label: string) => follow(label)?.label ?? label;

interface DecideOptions extends ActOptions, Pick<Schemas["Decisions"], "keep_decided" | "sample"> {
  create?: string[];
}

/** No class is made but those in `create`, so a page that is out of date brings none back. */
export function decide(decisions: Decision[], options: DecideOptions = {}) {
  const { create = [], keep_decided, sample, ...rest } = options;
  function upToDate(decision: Decision): Decision {
    if ("not" in decision) {
      return create.includes(decision.not) ? decision : { ...decision, not: nameNow(decision.not) };
    }
    if (decision.label === null || create.includes(decision.label)) return decision;
    return { ...decision, label: nameNow(decision.label) };
  }
  const send = () =>
    post("decisions", { decisions: decisions.map(upToDate), create, keep_decided, sample });
  return act(send, { shows: decisions, ...rest });
}

/** Confirm or reject the class that each item is shown in. Some may not have been loaded yet. */
export function judge(
  ids: number[],
  labelOf: (id: number) => string | undefined,
  verdict: "confirm" | "reject",
) {
  const decision = (id: number, label: string): Decision =>
    verdict === "confirm" ? { id, label } : { id, not: label };
  const shown = ids.map((id) => ({ id, label: labelOf(id) }));
  const known = shown.flatMap(({ id, label }) => (label === undefined ? [] : [{ id, label }]));
  const unknown = shown.filter(({ label }) => label === undefined).map(({ id }) => id);
  async function send() {
    const all = [...known, ...(await fetchItems(unknown))];
    const decisions = all.map(({ id, label }) => decision(id, nameNow(label)));
    return post("decisions", { decisions, create: [] });
  }
  return act(send, { shows: known.map(({ id, label }) => decision(id, label)) });
}

/** A class that a person picked or typed. */
export interface Picked {
  label: string;
  isNew: boolean;
}

export function move(ids: number[], { label, isNew }: Picked) {
  const decisions = ids.map((id) => ({ id, label }));
  return decide(decisions, { create: isNew ? [label] : [] });
}

export const moveToJunk = (ids: number[]) => move(ids, { label: JUNK, isNew: true });
export const undecide = (ids: number[]) => decide(ids.map((id) => ({ id, label: null })));

export const rename = (label: string, name: string) =>
  act(() => post("rename", { label, name, merge: false }));

export const merge = (label: string, name: string) =>
  act(() => post("rename", { label, name, merge: true }));
