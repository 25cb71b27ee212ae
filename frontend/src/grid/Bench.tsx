// A grid with the things that can be done to a selection. Every view of images is one.

import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import type { Item } from "../api";
import { useKept } from "../hooks/useKept";
import { useKeys } from "../hooks/useKeys";
import { useSeen } from "../hooks/useSeen";
import { Button } from "../parts/controls";
import { Dialog } from "../parts/Dialog";
import { pickClass } from "../parts/Picker";
import { judge, move, moveToJunk, type Picked, undecide } from "../state/actions";
import { closeDialog, openDialog } from "../state/dialogs";
import { itemOf } from "../state/items";
import { go } from "../state/route";
import { counted, number } from "../words";
import { Grid, tileSize } from "./Grid";
import { useSelection } from "./useSelection";
import { Viewer } from "./Viewer";

export interface Primary {
  text: string;
  run: () => unknown;
  disabled?: boolean;
}

interface Props {
  name: string; // under which its place and selection are kept for Back; give it as the key too
  ids: number[];
  preselected?: boolean;
  show?: (id: number) => Item | undefined;
  about?: string; // the class that C confirms and X rejects; otherwise each image's own
  needsClass?: boolean; // a rejection is not answer enough
  onSkip?: (ids: number[]) => void;
  primary?: (selected: number[]) => Primary | undefined; // on Enter
  hint?: string;
}

interface Command {
  key: string;
  text: ComponentChildren;
  run: (ids: number[]) => unknown;
}

export function Bench(props: Props) {
  const { name, about, needsClass, onSkip, primary, hint, show: live = itemOf } = props;
  const initial = props.preselected ? props.ids : [];
  const { ids, selected, select, show } = useSelection(name, props.ids, live, initial);
  const chosen = [...selected];
  const labelOf = (id: number) => about ?? show(id)?.label;

  /** The selection is spent at once, so that the next keys start on the next image. */
  const spending = (action: (ids: number[]) => unknown) => (ids: number[]) => {
    action(ids);
    select([]);
  };

  const picking = (purpose: "move" | "name") => (ids: number[]) => {
    const first = show(ids[0] as number);
    const images = counted(ids.length, "image");
    pickClass({
      title: purpose === "move" ? `Move ${images} to` : `New class of ${images}`,
      purpose,
      likely: [first?.suggested ?? [], first?.alternatives.map((a) => a.label) ?? []].flat(),
      onPick: (picked: Picked) => spending(() => move(ids, picked))(ids),
    });
  };

  const offered: (Command | false | undefined)[] = [
    { key: "c", text: "Confirm", run: spending((ids) => judge(ids, labelOf, "confirm")) },
    { key: "m", text: "Move…", run: picking("move") },
    { key: "n", text: "New class…", run: picking("name") },
    !needsClass && {
      key: "x",
      text: "Does not belong",
      run: spending((ids) => judge(ids, labelOf, "reject")),
    },
    { key: "j", text: "Junk", run: spending(moveToJunk) },
    onSkip && { key: "s", text: "Skip", run: spending(onSkip) },
    { key: "u", text: "Undecide", run: spending(undecide) },
    { key: "l", text: "Similar", run: (ids) => go("like", ids.at(-1)) },
  ];
  const commands = offered.filter((command) => !!command);

  // On a small screen, a page can only be finished once all of it has been in view.
  const frame = useRef<HTMLDivElement>(null);
  const [reachedEnd, setReachedEnd] = useKept(`${name}/end`, false);
  const endSeen = useSeen([], reachedEnd);
  const finishing = primary?.(chosen);
  const scrollOn = () => frame.current?.scrollBy(0, 0.8 * frame.current.clientHeight);
  const main: Primary | undefined =
    finishing &&
    (reachedEnd
      ? {
          ...finishing,
          disabled: finishing.disabled || !endSeen,
          run: () => spending(finishing.run)(chosen),
        }
      : { text: "Show the rest", run: scrollOn });

  const selectFirst = () => openDialog(<SelectFirst />);
  const shortcuts = Object.fromEntries(commands.map(({ key, run }) => [key, () => run(chosen)]));
  useKeys({
    ...(chosen.length ? shortcuts : { m: selectFirst, n: selectFirst }),
    Enter: () => main && !main.disabled && main.run(),
  });

  function open(id: number) {
    openDialog(<Viewer ids={ids} first={id} show={live} about={about} needsClass={needsClass} />);
  }

  function drop(dropped: number[], label: string) {
    move(dropped, { label, isNew: false });
    if (selected.has(dropped[0] as number)) select([]);
  }

  return (
    <div class="bench">
      <Grid
        {...{ name, ids, show, selected, about, frame }}
        fit={primary !== undefined}
        onSelect={select}
        onOpen={open}
        onDrop={drop}
        onReachEnd={() => reachedEnd || setReachedEnd(true)}
      />
      <footer class="actions">
        {chosen.length ? (
          <div class="commands">
            <button
              class="plain count"
              title="Clear the selection (Esc)"
              onClick={() => select([])}
            >
              {number(chosen.length)} selected
            </button>
            {commands.map(({ key, text, run }) => (
              <Button key={key} keys={key.toUpperCase()} onClick={() => run(chosen)}>
                {text}
              </Button>
            ))}
          </div>
        ) : (
          <Hint text={hint} />
        )}
        {main && (
          <Button primary keys="Enter" disabled={main.disabled} onClick={main.run}>
            {main.text}
          </Button>
        )}
      </footer>
    </div>
  );
}

const Hint = ({ text = "Select images to decide on them, or drag them onto a class." }) => (
  <>
    <input
      type="range"
      aria-label="Size of the images"
      min={72}
      max={320}
      value={tileSize.value}
      onInput={(event) => (tileSize.value = event.currentTarget.valueAsNumber)}
    />
    <p class="soft">{text}</p>
  </>
);

/** Takes the name that is about to be typed, whose letters and Enter would act as shortcuts. */
function SelectFirst() {
  useKeys({ Enter: closeDialog });
  return (
    <Dialog title="No image is selected">
      <p>Select the images first, with a click or the arrow keys.</p>
    </Dialog>
  );
}
