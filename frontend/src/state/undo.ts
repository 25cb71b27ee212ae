// Undo and redo act on this tab's own steps, and return to where each step was taken.

import { signal } from "@preact/signals";
import { type Change, post } from "../api";
import { forgetSaved } from "./items";
import { fail, namingQuestion, toast } from "./messages";
import { current, refresh } from "./overview";
import { enqueue } from "./queue";
import { go, route, type Route } from "./route";
import { dropSheet, keepSheet, type Sheet } from "./sheets";
import { load, save } from "./stored";

export interface Place {
  route: Route;
  sheet: Sheet | null;
  finishesSheet?: boolean;
  item?: number; // if the step was about one image
}

interface OwnStep extends Place {
  step: number;
  summary: string;
  revertedBy?: number; // the step that took it back, if it was not the newest
}

interface Trail {
  done: OwnStep[];
  undone: OwnStep[];
}

const KEPT_STEPS = 100;

const changedTrail = signal<Trail | null>(null);

/** The image of the step that was last undone. The full-size view turns back to it. */
export const undoneItem = signal<{ id?: number }>({});

function trail(): Trail {
  return changedTrail.value ?? load<Trail>(sessionStorage, "trail") ?? { done: [], undone: [] };
}

function setTrail(next: Trail) {
  changedTrail.value = next;
  save(sessionStorage, "trail", next);
}

export function record({ step, summary }: Change, place: Place) {
  const earlier = trail().done.filter((each) => each.step < step);
  setTrail({ done: [...earlier, { step, summary, ...place }].slice(-KEPT_STEPS), undone: [] });
}

/** A tab with no steps of its own undoes the newest one, unless that is its own revert. */
export function nextUndo(): string | null {
  const { done, undone } = trail();
  const afterRevert = undone.some(({ revertedBy }) => revertedBy !== undefined);
  return done.at(-1)?.summary ?? (afterRevert ? null : current().undo);
}

export function nextRedo(): string | null {
  const own = trail().undone.at(-1);
  return own?.revertedBy === undefined ? current().redo : own.summary;
}

/** The newest step is undone. An earlier one is reverted, which keeps all that came after it. */
async function takeBack(step: number) {
  const isNewest = step === current().step;
  const change = await (isNewest ? post("undo", { step }) : post("revert", { step }));
  return { ...change, revertedBy: isNewest ? undefined : change.step };
}

function returnTo(place: Place) {
  if (place.sheet) keepSheet(structuredClone(place.sheet));
  const { view, subject, options } = place.route;
  if (view !== route.value.view || subject !== route.value.subject) go(view, subject, options);
  undoneItem.value = { id: place.item };
}

function inTurn(job: () => Promise<void>) {
  return enqueue(async () => {
    await refresh();
    await job();
    forgetSaved();
    namingQuestion.value = null;
  }).catch((error: Error) => fail(error.message));
}

/** Undo this tab's step of that number, or else its latest. */
export const undo = (step?: number) =>
  inTurn(async () => {
    const { done, undone } = trail();
    const own = step === undefined ? done.at(-1) : done.find((each) => each.step === step);
    if (!own) {
      const possible = step === undefined && nextUndo() !== null;
      const change = possible ? await post("undo", { step: current().step }) : null;
      toast.value = { text: change ? `Undone: ${change.summary}` : "There is nothing to undo." };
      return;
    }
    const others = done.filter((each) => each !== own);
    const { revertedBy } = await takeBack(own.step).catch((error) => {
      if (error.status === 409) setTrail({ done: others, undone }); // another tab was first
      throw error;
    });
    setTrail({ done: others, undone: [...undone, { ...own, revertedBy }] });
    toast.value = { text: `Undone: ${own.summary}` };
    await refresh(); // the class that the place shows may only now exist again
    returnTo(own);
  });

export const redo = () =>
  inTurn(async () => {
    if (nextRedo() === null) {
      toast.value = { text: "There is nothing to redo." };
      return;
    }
    const { done, undone } = trail();
    const own = undone.at(-1);
    const change = await (own?.revertedBy ? takeBack(own.revertedBy) : post("redo", {}));
    toast.value = { text: `Redone: ${own?.revertedBy ? own.summary : change.summary}` };
    if (!own || (!own.revertedBy && own.step !== change.step)) return;
    setTrail({ done: [...done, own], undone: undone.slice(0, -1) });
    if (own.sheet && own.finishesSheet) dropSheet(own.sheet.name);
  });

export const undoKeys = {
  "mod+z": (event: KeyboardEvent) => (event.shiftKey ? redo() : undo()),
  "mod+y": redo,
};
