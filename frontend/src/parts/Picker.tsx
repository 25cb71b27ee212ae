import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Picked } from "../state/actions";
import { closeDialog, openDialog } from "../state/dialogs";
import { current } from "../state/overview";
import { number } from "../words";
import { Chips } from "./controls";
import { Dialog } from "./Dialog";
import { Name } from "./Name";
import { Thumb } from "./Thumb";

const MAX_OPTIONS = 50;
const PLACEHOLDERS = {
  move: "Type a class, or a new name",
  name: "Type a name",
  merge: "Type a class",
};

interface Props {
  title: string;
  /** `move` prefers a known class, `name` a new name, and `merge` takes only a known class. */
  purpose: keyof typeof PLACEHOLDERS;
  onPick: (picked: Picked) => unknown;
  likely?: string[]; // classes to list first
  except?: string;
  suggestions?: string[];
  typed?: string;
}

type Option = Picked & { cover?: number | null; size?: number };

export const pickClass = (props: Props) => openDialog(<Picker {...props} />);

function optionsFor(typed: string, { purpose, likely = [], except }: Props): Option[] {
  const name = typed.trim().normalize().replace(/\s+/g, " ");
  const wanted = name.toLowerCase();
  function rank(label: string) {
    if (label === name) return -3;
    if (label.toLowerCase() === wanted) return -2;
    if (likely.includes(label)) return likely.indexOf(label) / likely.length - 1;
    return label.toLowerCase().startsWith(wanted) ? 0 : 1;
  }
  const known = current()
    .classes.filter(({ label }) => label !== except && label.toLowerCase().includes(wanted))
    .sort((a, b) => rank(a.label) - rank(b.label) || a.label.localeCompare(b.label))
    .slice(0, MAX_OPTIONS)
    .map(({ label, cover, size }) => ({ label, cover, size, isNew: false }));
  const exists = known[0]?.label.toLowerCase() === wanted;
  if (!name || exists || purpose === "merge") return known;
  const fresh = { label: name, isNew: true };
  return purpose === "name" ? [fresh, ...known] : [...known, fresh];
}

function Picker(props: Props) {
  const { title, purpose, onPick, suggestions = [] } = props;
  const [typed, setTyped] = useState(props.typed ?? "");
  const [arrowed, setArrowed] = useState<number | null>(null);
  const list = useRef<HTMLUListElement>(null);
  const input = useRef<HTMLInputElement>(null);
  const options = optionsFor(typed, props);
  // With nothing typed, Enter picks nothing.
  const active = arrowed ?? (typed.trim() ? 0 : -1);
  const chosen = options[active];

  useLayoutEffect(() => list.current?.children[active]?.scrollIntoView({ block: "nearest" }));

  function pick({ label, isNew }: Option) {
    closeDialog();
    onPick({ label, isNew });
  }

  function type(text: string) {
    setTyped(text);
    setArrowed(null);
    input.current?.focus();
  }

  function press(event: KeyboardEvent) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") setArrowed(Math.min(active + 1, options.length - 1));
    else if (event.key === "ArrowUp") setArrowed(Math.max(active - 1, 0));
    else if (event.key === "Tab" && chosen && chosen.label !== typed) type(chosen.label);
    else if (event.key === "Enter" && chosen) pick(chosen);
    else return;
    event.preventDefault();
  }

  return (
    <Dialog title={title} kind="picker">
      <input
        ref={input}
        type="text"
        role="combobox"
        aria-label="Class"
        aria-expanded
        aria-controls="options"
        aria-activedescendant={chosen && `option-${active}`}
        placeholder={PLACEHOLDERS[purpose]}
        maxLength={200}
        autocomplete="off"
        value={typed}
        onInput={(event) => type(event.currentTarget.value)}
        onKeyDown={press}
      />
      <Chips names={suggestions} onPick={type} />
      <ul id="options" role="listbox" aria-label="Classes" ref={list}>
        {options.map((option, at) => (
          <li
            key={option.label}
            id={`option-${at}`}
            role="option"
            aria-selected={option === chosen}
            onClick={() => pick(option)}
          >
            {typeof option.cover === "number" ? (
              <Thumb key={option.cover} id={option.cover} />
            ) : (
              <span class={option.isNew ? "thumb plus" : "thumb"} />
            )}
            <Name label={option.label} />
            <small>
              {option.isNew && "new name"}
              {!option.isNew && purpose === "name" && "existing class · "}
              {!option.isNew && number(option.size ?? 0)}
            </small>
          </li>
        ))}
      </ul>
      {!options.length && typed.trim() && <p class="soft">No other class has that in its name.</p>}
      <footer>
        <kbd>↑</kbd> <kbd>↓</kbd> choose <kbd>Tab</kbd> complete <kbd>Enter</kbd> apply
      </footer>
    </Dialog>
  );
}
