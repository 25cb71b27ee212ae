import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { close, current, dialog, spelling } from "../store";
import { number } from "../words";
import { Dialog, Name, Thumb } from "./basics";

const MAX_OPTIONS = 50;

interface Props {
  title: string;
  onPick: (label: string) => unknown;
  likely?: string[]; // offered first
  except?: string;
  naming?: boolean; // what is typed is more likely a new name than the start of a known one
}

export function pickClass(props: Props) {
  dialog.value = <Picker {...props} />;
}

function Picker({ title, onPick, likely = [], except, naming }: Props) {
  const [typed, setTyped] = useState("");
  const [active, setActive] = useState(0);
  const list = useRef<HTMLUListElement>(null);
  const name = spelling(typed.trim().normalize().replace(/\s+/g, " "));
  const wanted = name.toLowerCase();

  const rank = (label: string) => {
    if (label === name) return -2;
    if (likely.includes(label)) return likely.indexOf(label) / likely.length - 1;
    return label.toLowerCase().startsWith(wanted) ? 0 : 1;
  };
  const known = current()
    .classes.filter(({ label }) => label !== except && label.toLowerCase().includes(wanted))
    .sort((a, b) => rank(a.label) - rank(b.label) || a.label.localeCompare(b.label))
    .slice(0, MAX_OPTIONS);
  // The class being renamed may get another spelling of its own name.
  const fresh = { label: name === except ? typed.trim() : name, cover: null, size: null };
  const made = name && known[0]?.label !== name ? [fresh] : [];
  const options = naming ? [...made, ...known] : [...known, ...made];
  const chosen = naming && !name && active === 0 ? undefined : options[active];

  useLayoutEffect(() => list.current?.children[active]?.scrollIntoView({ block: "nearest" }));

  function pick(label: string) {
    close();
    onPick(label);
  }

  function press(event: KeyboardEvent) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") setActive(Math.min(active + 1, options.length - 1));
    else if (event.key === "ArrowUp") setActive(Math.max(active - 1, 0));
    else if (event.key === "Tab" && chosen && chosen.label !== typed) type(chosen.label);
    else if (event.key === "Enter" && chosen) pick(chosen.label);
    else return;
    event.preventDefault();
  }

  function type(text: string) {
    setTyped(text);
    setActive(0);
  }

  return (
    <Dialog title={title} kind="picker">
      <input
        role="combobox"
        aria-label="Class"
        aria-expanded
        aria-controls="options"
        aria-activedescendant={`option-${active}`}
        placeholder={naming ? "Type a name" : "Type a class, or a new name"}
        maxLength={200}
        autocomplete="off"
        value={typed}
        onInput={(event) => type(event.currentTarget.value)}
        onKeyDown={press}
      />
      <ul id="options" role="listbox" ref={list}>
        {options.map((option, at) => (
          <li
            key={option.label}
            id={`option-${at}`}
            role="option"
            aria-selected={option === chosen}
            onClick={() => pick(option.label)}
          >
            {option.cover === null ? (
              <span class="thumb plus" />
            ) : (
              <Thumb key={option.cover} id={option.cover} />
            )}
            <Name label={option.label} />
            <small>{option.size === null ? "new name" : number(option.size)}</small>
          </li>
        ))}
      </ul>
      <footer>
        <kbd>↑</kbd> <kbd>↓</kbd> choose <kbd>Tab</kbd> complete <kbd>Enter</kbd> apply
      </footer>
    </Dialog>
  );
}
