// What the whole page shares. The server holds the truth: nothing here outlives a reload.

import { signal } from "@preact/signals";
import type { ComponentChild } from "preact";
import { type Change, type Decision, get, type Overview, post, Refusal, request } from "./api";
import { counted } from "./words";

const POLL_MS = 2500; // how soon another tab's steps show

export const JUNK = "junk";
export const overview = signal<Overview | null>(null);
export const trouble = signal<Refusal | null>(null);
export const busy = signal(false);
export const dialog = signal<ComponentChild>(null);
export const toast = signal<{ text: string; kind: "done" | "undone" | "error" } | null>(null);
export const route = signal(readRoute());

/** The overview, for the parts that are only shown once there is one. */
export const current = () => overview.value as Overview;
export const classOf = (label: string) => current().classes.find((c) => c.label === label);
export const close = () => void (dialog.value = null);

function readRoute() {
  const query = new URLSearchParams(location.hash.slice(1));
  const [view, subject] = [...query][0] ?? ["queue", ""];
  return { view, subject };
}

export const link = (view: string, subject: string | number = "") =>
  subject === "" ? `#${view}` : `#${view}=${encodeURIComponent(subject)}`;

export function go(view: string, subject?: string | number) {
  location.hash = link(view, subject);
  route.value = readRoute();
}

let asked = 0;

export async function refresh() {
  const mine = ++asked;
  try {
    const fresh = await get<Overview>("state");
    if (mine !== asked) return;
    if (JSON.stringify(fresh) !== JSON.stringify(overview.value)) overview.value = fresh;
    trouble.value = null;
  } catch (error) {
    trouble.value = error as Refusal;
  }
}

export async function signIn(token: string) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  await request("session", { method: "POST", headers });
  await refresh();
}

/** Send one change, say what came of it, and show the new state. Null if it was not made. */
export async function act(
  send: () => Promise<Change>,
  { undoing = false, then }: { undoing?: boolean; then?: (change: Change) => void } = {},
): Promise<Change | null> {
  if (busy.value) return null;
  busy.value = true;
  try {
    const change = await send();
    const others = change.changed ? ` · ${counted(change.changed, "prediction")} changed` : "";
    const text = `${undoing ? "Undone: " : ""}${change.summary}${others}`;
    toast.value = { text, kind: undoing ? "undone" : "done" };
    then?.(change);
    return change;
  } catch (error) {
    toast.value = { text: (error as Error).message, kind: "error" };
    return null;
  } finally {
    await refresh();
    busy.value = false;
  }
}

export const decide = (decisions: Decision[]) => act(() => post("decisions", { decisions }));
export const undo = () => act(() => post("undo", { step: current().step }), { undoing: true });
export const redo = () => act(() => post("redo"));

/** The spelling under which the server has a name that was just typed. */
export function spelling(typed: string) {
  const fold = (text: string) => text.normalize("NFKC").toLowerCase().split(/\s+/).join(" ");
  const alike = current().classes.find((c) => fold(c.label) === fold(typed));
  return (classOf(typed) ?? alike)?.label ?? typed;
}

export async function start() {
  if (route.value.view === "token") {
    const token = route.value.subject;
    history.replaceState(null, "", location.pathname);
    route.value = readRoute();
    await signIn(token).catch(() => undefined); // the page then asks for it
  }
  addEventListener("hashchange", () => (route.value = readRoute()));
  addEventListener("focus", refresh);
  for (;;) {
    if (!busy.value && (!document.hidden || !overview.value)) await refresh();
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}
