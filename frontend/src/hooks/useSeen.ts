import { useEffect, useState } from "preact/hooks";
import { thumbUrl } from "../parts/Thumb";

const LOOK_MS = 750; // longer than the gap between two presses that were meant as one
const MAX_LOADING_MS = 4000;

const wait = (ms: number) => new Promise((resume) => setTimeout(resume, ms));

function loaded(id: number) {
  return new Promise((done) =>
    Object.assign(new Image(), { onload: done, onerror: done, src: thumbUrl(id) }),
  );
}

/**
 * Whether a person can have seen these pictures. Until then, nothing may decide on all of them:
 * the press that did would have been meant for what was there before.
 *
 * The wait starts again when `showing` changes.
 */
export function useSeen(ids: number[], showing: unknown): boolean {
  const [seen, setSeen] = useState<{ showing: unknown }>();
  useEffect(() => {
    let wanted = true;
    Promise.race([Promise.all(ids.map(loaded)), wait(MAX_LOADING_MS)])
      .then(() => wait(LOOK_MS))
      .then(() => wanted && setSeen({ showing }));
    return () => {
      wanted = false;
      setSeen(undefined);
    };
  }, [showing]);
  return seen !== undefined && seen.showing === showing;
}
