import { useState } from "preact/hooks";
import type { Decision, Item } from "../api";
import { useItems, useKeys, useReply } from "../hooks";
import { close, current, go, JUNK } from "../store";
import { number, percent } from "../words";
import { Button, Dialog, Dot, pictureUrl, Thumb, Waiting } from "./basics";
import { pickClass } from "./Picker";

const MAX_FRAMES = 60;

interface Props {
  ids: number[];
  first: number;
  onDecide: (decisions: Decision[]) => Promise<unknown>;
  fixed?: Map<number, Item>;
}

/** One image at full size, with its runners-up and the rest of its burst. */
export function Viewer({ ids, first, onDecide, fixed }: Props) {
  const [at, setAt] = useState(Math.max(0, ids.indexOf(first)));
  const [frame, setFrame] = useState<number | null>(null);
  const id = frame ?? (ids[at] as number);
  const live = useItems([id]).get(id);
  const item = live?.source === "person" ? live : (fixed?.get(id) ?? live);
  const burst = useReply<{ ids: number[] }>("list", { burst: id }, current().run).data?.ids ?? [];
  const choices = item ? [item, ...item.alternatives] : [];

  function turn(by: number) {
    setFrame(null);
    setAt(Math.max(0, Math.min(at + by, ids.length - 1)));
  }

  async function give(label: string | undefined) {
    if (label === undefined || !(await onDecide([{ id, label }]))) return;
    if (at === ids.length - 1) close();
    else turn(1);
  }

  const move = () => pickClass({ title: "Move this image to", onPick: give });
  const similar = () => (close(), go("like", id));
  useKeys(
    {
      ArrowLeft: () => turn(-1),
      ArrowRight: () => turn(1),
      " ": close,
      c: () => give(item?.label),
      j: () => give(JUNK),
      m: move,
      l: similar,
      ...Object.fromEntries(choices.map(({ label }, n) => [n + 1, () => give(label)])),
    },
    { inDialog: true },
  );

  return (
    <Dialog title={`${number(at + 1)} of ${number(ids.length)}`} kind="viewer">
      <div class="stage">
        <img key={id} src={pictureUrl(id)} alt="This image cannot be shown" />
      </div>
      <aside>
        {item ? (
          <>
            <h3>File</h3>
            <p class="path">{item.path}</p>
            {item.width !== undefined && (
              <p class="soft">
                Box of {item.width} × {item.height} at {item.x}, {item.y}
              </p>
            )}
            <h3>Class and runners-up</h3>
            {choices.map(({ label, confidence }, n) => (
              <button class="choice" key={label} onClick={() => give(label)}>
                <Dot label={label} />
                <span>{label}</span>
                <small>
                  {n || item.source === "model"
                    ? percent(confidence)
                    : item.labelled
                      ? "labelled"
                      : "decided"}
                </small>
                <kbd>{n + 1}</kbd>
              </button>
            ))}
            <div class="row">
              <Button keys="M" onClick={move}>
                Move to…
              </Button>
              <Button keys="J" onClick={() => give(JUNK)}>
                Junk
              </Button>
              <Button keys="L" onClick={similar}>
                Find similar
              </Button>
            </div>
          </>
        ) : (
          <Waiting />
        )}
        {burst.length > 1 && (
          <>
            <h3>Its burst of {number(burst.length)}</h3>
            <div class="frames">
              {burst.slice(0, MAX_FRAMES).map((each, n) => (
                <button
                  key={each}
                  aria-label={`Frame ${n + 1}`}
                  aria-pressed={each === id}
                  onClick={() => setFrame(each)}
                >
                  <Thumb id={each} />
                </button>
              ))}
            </div>
          </>
        )}
        <footer>
          <kbd>←</kbd> <kbd>→</kbd> previous and next
        </footer>
      </aside>
    </Dialog>
  );
}
