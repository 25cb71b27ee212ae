// One image at full size, with its runners-up and the rest of its burst.

import { useSignalEffect } from "@preact/signals";
import { useRef, useState } from "preact/hooks";
import type { Item } from "../api";
import { useKeys } from "../hooks/useKeys";
import { useReply } from "../hooks/useReply";
import { Button, IconButton } from "../parts/controls";
import { Dialog } from "../parts/Dialog";
import { Waiting } from "../parts/layout";
import { Dot } from "../parts/Name";
import { pickClass } from "../parts/Picker";
import { pictureUrl, Thumb } from "../parts/Thumb";
import { judge, move, moveToJunk, undecide } from "../state/actions";
import { closeDialog } from "../state/dialogs";
import { useItems } from "../state/items";
import { current } from "../state/overview";
import { go } from "../state/route";
import { undoKeys, undoneItem } from "../state/undo";
import { number, percent } from "../words";

const MAX_FRAMES = 60;
const AHEAD = 5; // images whose details are asked for early

interface Props {
  ids: number[];
  first: number;
  show: (id: number) => Item | undefined;
  about?: string;
  needsClass?: boolean;
}

export function Viewer({ ids, first, show, about, needsClass }: Props) {
  const [at, setAt] = useState(Math.max(0, ids.indexOf(first)));
  const [frame, setFrame] = useState<number | null>(null);
  const id = frame ?? (ids[at] as number);
  useItems([id, ...ids.slice(at, at + AHEAD)]);
  const item = show(id);
  const runnersUp = item?.alternatives.filter(({ label }) => label !== item.label) ?? [];
  const choices = item ? [item, ...runnersUp] : [];

  function turnTo(place: number) {
    setFrame(null);
    setAt(Math.max(0, Math.min(place, ids.length - 1)));
  }

  const undoneBefore = useRef(undoneItem.peek());
  useSignalEffect(() => {
    const place = ids.indexOf(undoneItem.value.id ?? -1);
    if (undoneItem.value !== undoneBefore.current && place >= 0) turnTo(place);
  });

  /** A decision on another frame of the burst leaves the list's own image still to be decided. */
  function advance() {
    turnTo(id === ids[at] ? at + 1 : at);
  }

  function give(label: string, isNew = false) {
    move([id], { label, isNew });
    advance();
  }

  function answer(verdict: "confirm" | "reject") {
    judge([id], () => about ?? item?.label, verdict);
    advance();
  }

  function junk() {
    moveToJunk([id]);
    advance();
  }

  const pick = (purpose: "move" | "name") =>
    pickClass({
      title: purpose === "move" ? "Move this image to" : "New class of this image",
      purpose,
      likely: runnersUp.map(({ label }) => label),
      onPick: ({ label, isNew }) => give(label, isNew),
    });

  const commands = [
    { key: "c", text: about ? `Confirm ${about}` : "Confirm", run: () => answer("confirm") },
    { key: "m", text: "Move…", run: () => pick("move") },
    { key: "n", text: "New class…", run: () => pick("name") },
    { key: "x", text: "Does not belong", run: () => answer("reject") },
    { key: "j", text: "Junk", run: junk },
    { key: "u", text: "Undecide", run: () => undecide([id]) },
    { key: "l", text: "Similar", run: () => go("like", id) },
  ].filter(({ key }) => key !== "x" || !needsClass);

  useKeys({
    ArrowLeft: () => turnTo(at - 1),
    ArrowRight: () => turnTo(at + 1),
    " ": closeDialog,
    ...undoKeys,
    ...Object.fromEntries(commands.map(({ key, run }) => [key, run])),
    ...Object.fromEntries(choices.map(({ label }, n) => [n + 1, () => give(label)])),
  });

  return (
    <Dialog title={`${number(at + 1)} of ${number(ids.length)}`} kind="viewer">
      <div class="stage">
        <img key={id} src={pictureUrl(id)} alt="This image cannot be shown" />
        <IconButton name="previous" title="Previous (←)" onClick={() => turnTo(at - 1)} />
        <IconButton name="next" title="Next (→)" onClick={() => turnTo(at + 1)} />
      </div>
      <aside>
        {item ? <Facts item={item} /> : <Waiting />}
        <h3>Class and runners-up</h3>
        {choices.map(({ label, confidence }, n) => (
          <button class="choice" key={label} onClick={() => give(label)}>
            <Dot label={label} />
            <span>{label}</span>
            <small>{n === 0 && item ? standing(item) : percent(confidence)}</small>
            <kbd>{n + 1}</kbd>
          </button>
        ))}
        <div class="verbs">
          {commands.map(({ key, text, run }) => (
            <Button key={key} keys={key.toUpperCase()} onClick={run}>
              {text}
            </Button>
          ))}
        </div>
        <Burst of={ids[at] as number} shown={id} onShow={setFrame} />
      </aside>
    </Dialog>
  );
}

function standing({ source, labelled, confidence }: Item) {
  if (source === "model") return percent(confidence);
  return labelled ? "labelled" : "decided";
}

const Facts = ({ item }: { item: Item }) => (
  <>
    <h3>File</h3>
    <p class="path">{item.path}</p>
    {item.width !== undefined && (
      <p class="soft">
        Box of {item.width} × {item.height} at {item.x}, {item.y}
      </p>
    )}
    {current().round > 1 && <p class="soft">From round {item.round}</p>}
    {item.rejected.length > 0 && <p class="soft">You said: not {item.rejected.join(", not ")}</p>}
  </>
);

function Burst({ of, shown, onShow }: { of: number; shown: number; onShow: (id: number) => void }) {
  const frames = useReply("list", { burst: of }, { once: true }).data?.ids ?? [];
  if (frames.length < 2) return null;
  return (
    <>
      <h3>Its burst of {number(frames.length)}</h3>
      <div class="frames">
        {frames.slice(0, MAX_FRAMES).map((id, n) => (
          <button
            key={id}
            aria-label={`Frame ${n + 1}`}
            aria-pressed={id === shown}
            onClick={() => onShow(id)}
          >
            <Thumb id={id} />
          </button>
        ))}
      </div>
    </>
  );
}
