// Changes go to the server one at a time, in the order in which the person made them.

import { signal } from "@preact/signals";
import { refresh } from "./overview";

export const unfinished = signal(0);

let last: Promise<unknown> = Promise.resolve();

/** Run `job` after all before it. It resolves once the page shows the state after the job. */
export function enqueue<T>(job: () => Promise<T>): Promise<T> {
  unfinished.value += 1;
  const done = last.then(job).finally(async () => {
    await refresh();
    unfinished.value -= 1;
  });
  last = done.catch(() => undefined); // the caller handles it
  return done;
}

export async function idle() {
  while (unfinished.peek()) await last;
}

addEventListener("beforeunload", (event) => unfinished.value && event.preventDefault());
