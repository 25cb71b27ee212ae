import { useEffect, useState } from "preact/hooks";
import { current } from "../state/overview";

const THUMB_SIDE = 320;
const IN_VIEW_MS = 60; // a picture that is only scrolled past is never asked for
const asked = new Set<number>();

/** The run's id is in the address, so that the browser's cache cannot mix up two runs. */
export const pictureUrl = (id: number, side?: number) =>
  `api/images/${id}?run=${current().run}${side ? `&side=${side}` : ""}`;

export const thumbUrl = (id: number) => pictureUrl(id, THUMB_SIDE);

/** Give it the id as its key. */
export function Thumb({ id }: { id: number }) {
  const [state, setState] = useState(asked.has(id) ? "shown" : "waiting");
  useEffect(() => {
    if (state !== "waiting") return;
    const timer = setTimeout(() => {
      asked.add(id);
      setState("shown");
    }, IN_VIEW_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <span class={`thumb ${state}`}>
      {state === "shown" && (
        <img
          src={thumbUrl(id)}
          alt=""
          draggable={false}
          decoding="async"
          onError={() => setState("missing")}
        />
      )}
    </span>
  );
}
