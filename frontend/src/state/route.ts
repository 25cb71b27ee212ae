// The address: `#view=subject&option=value`.

import { signal } from "@preact/signals";

export type Options = Record<string, string>;

export interface Route {
  view: string;
  subject: string;
  options: Options;
  visit: number; // the browser's history entry, which Back returns to
}

function read(): Route {
  const [first, ...options] = new URLSearchParams(location.hash.slice(1));
  const [view, subject] = first ?? ["queue", ""];
  if (!history.state?.visit) history.replaceState({ visit: Math.random() }, "");
  return { view, subject, options: Object.fromEntries(options), visit: history.state.visit };
}

export const route = signal(read());
addEventListener("popstate", () => (route.value = read()));

export function link(view: string, subject: string | number = "", options: Options = {}) {
  const head = subject === "" ? view : `${view}=${encodeURIComponent(subject)}`;
  const tail = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  return tail.size ? `#${head}&${tail}` : `#${head}`;
}

export function go(view: string, subject?: string | number, options?: Options) {
  history.pushState(null, "", link(view, subject, options));
  route.value = read();
}

/** Change the address without adding to the browser's history. */
export function replace(address: string) {
  history.replaceState(history.state, "", address);
  route.value = read();
}

export function setOptions(changed: Options) {
  const { view, subject, options } = route.value;
  replace(link(view, subject, { ...options, ...changed }));
}
