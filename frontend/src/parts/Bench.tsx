// A grid with the things that can be done to a selection. Every view of images is one.

import type { ComponentChildren } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { Decision, Item } from "../api";
import { fetchItems, useKeys } from "../hooks";
import { decide, dialog, go, JUNK, toast } from "../store";
import { counted, number } from "../words";
import { Button } from "./basics";
import { Grid, tileSize } from "./Grid";
import { pickClass } from "./Picker";
import { Viewer } from "./Viewer";

export interface Action {
  text: string;
  run: (selected: number[]) => unknown;
}

interface Props {
  ids: number[];
  preselected?: boolean;
  fixed?: Map<number, Item>;
  only?: string;
  onDecide?: (decisions: Decision[]) => Promise<unknown>; // resolves to nothing if it failed
  onSkip?: (ids: number[]) => void;
  primary?: (selected: number[]) => Action | undefined; // on Enter
  hint?: ComponentChildren;
}

export function Bench({
  ids,
  preselected,
  fixed,
  only,
  onDecide = decide,
  onSkip,
  primary,
  hint,
}: Props) {
  const [marked, setMarked] = useState(() => new Set(preselected ? ids : []));
  // What has left the grid is no longer selected: nothing is decided unseen.
  const selected = useMemo(() => {
    const present = new Set(marked.size ? ids : []);
    return new Set([...marked].filter((id) => present.has(id)));
  }, [marked, ids]);
  const chosen = useMemo(() => [...selected], [selected]);
  const latest = useRef(onDecide); // for dialogs, which outlive the render that opened them
  latest.current = onDecide;

  async function send(decisions: Decision[]) {
    if (await latest.current(decisions)) setMarked(new Set());
  }

  async function confirm() {
    try {
      const items = fixed ? chosen.flatMap((id) => fixed.get(id) ?? []) : await fetchItems(chosen);
      await send(items.map(({ id, label }) => ({ id, label })));
    } catch (error) {
      toast.value = { text: (error as Error).message, kind: "error" };
    }
  }

  const give = (label: string | null) => send(chosen.map((id) => ({ id, label })));
  const images = counted(chosen.length, "image");
  const first = fixed?.get(chosen[0] ?? -1);
  const likely = [first?.suggested ?? [], first?.alternatives.map((a) => a.label) ?? []].flat();
  const actions: [string, string, (() => unknown) | undefined | false][] = [
    ["c", "Confirm", confirm],
    ["m", "Move…", () => pickClass({ title: `Move ${images} to`, likely, onPick: give })],
    [
      "n",
      "New class…",
      () => pickClass({ title: `New class of ${images}`, naming: true, onPick: give }),
    ],
    ["j", "Junk", () => give(JUNK)],
    ["s", "Skip", onSkip && (() => onSkip(chosen))],
    ["u", "Undecide", !fixed && (() => give(null))],
    ["l", "Similar", !fixed && (() => go("like", chosen.at(-1)))],
  ];
  const main = primary?.(chosen);
  useKeys({
    ...Object.fromEntries(actions.map(([key, , run]) => [key, chosen.length > 0 && run])),
    Enter: main && (() => main.run(chosen)),
  });

  function open(id: number) {
    dialog.value = (
      <Viewer ids={ids} first={id} fixed={fixed} onDecide={(d) => latest.current(d)} />
    );
  }

  return (
    <div class="bench">
      <Grid
        ids={ids}
        selected={selected}
        onSelect={setMarked}
        onOpen={open}
        fixed={fixed}
        only={only}
      />
      <footer class="actions">
        {chosen.length ? (
          <>
            <button
              class="plain count"
              title="Clear the selection (Esc)"
              onClick={() => setMarked(new Set())}
            >
              {number(chosen.length)} selected
            </button>
            {actions.map(
              ([key, text, run]) =>
                run && (
                  <Button key={key} keys={key.toUpperCase()} onClick={run}>
                    {text}
                  </Button>
                ),
            )}
          </>
        ) : (
          <>
            <input
              type="range"
              aria-label="Size of the images"
              min={72}
              max={320}
              value={tileSize.value}
              onInput={(event) => (tileSize.value = event.currentTarget.valueAsNumber)}
            />
            <p class="soft">
              {hint ?? "Click, drag or use the arrow keys to select."} <kbd>Space</kbd> opens one.
            </p>
          </>
        )}
        {main && (
          <Button primary keys="Enter" onClick={() => main.run(chosen)}>
            {main.text}
          </Button>
        )}
      </footer>
    </div>
  );
}
