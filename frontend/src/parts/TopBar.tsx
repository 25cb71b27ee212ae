import { useKeys } from "../hooks";
import { busy, current, dialog, link, redo, undo } from "../store";
import { counted, MODIFIER, number, percent } from "../words";
import { Button, Dialog, IconButton } from "./basics";
import { Publish } from "./Publish";

const SHORTCUTS = {
  Select: [
    ["Click", "Select or deselect an image"],
    ["Shift Click", "Select all up to here"],
    ["Drag", "Select a rectangle"],
    ["← → ↑ ↓", "Move; with Shift, extend"],
    [`${MODIFIER} A`, "Select all"],
    ["Esc", "Select none"],
    ["Space", "Open at full size"],
    ["L", "Show similar images"],
  ],
  Decide: [
    ["C", "Confirm"],
    ["M", "Move to a class"],
    ["N", "Make a new class"],
    ["J", "Mark as junk"],
    ["U", "Take a decision back"],
    ["Enter", "Finish the page"],
    [`${MODIFIER} Z`, "Undo"],
    [`${MODIFIER} Shift Z`, "Redo"],
  ],
};

const Help = () => (
  <Dialog title="Shortcuts" kind="wide">
    <div class="columns">
      {Object.entries(SHORTCUTS).map(([title, rows]) => (
        <dl key={title} aria-label={title}>
          {rows.map(([keys = "", text]) => (
            <div key={keys}>
              <dt>{text}</dt>
              <dd>
                {keys.split(" ").map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </dd>
            </div>
          ))}
        </dl>
      ))}
    </div>
  </Dialog>
);

const page = document.documentElement;
page.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (page.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", (page.dataset.theme = other === system ? "" : other));
}

function Progress() {
  const { decided, pile, estimate } = current();
  const basis =
    estimate &&
    `A 95% interval, from ${counted(estimate.images, "image")} drawn at random. ` +
      `You have made ${counted(estimate.since, "decision")} since.`;
  return (
    <div class="progress">
      <progress value={decided} max={pile} aria-label="Decided" />
      <span>
        <b>{number(decided)}</b> of {number(pile)} decided
      </span>
      {decided < pile && (
        <a href={link("sample")} title={basis ?? undefined}>
          {estimate ? (
            <>
              the rest <b>{percent(estimate.right)}</b> right ({Math.floor(100 * estimate.low)}–
              {Math.ceil(100 * estimate.high)}%){estimate.since > 0 && " when checked"}
            </>
          ) : (
            "How right is the rest?"
          )}
        </a>
      )}
    </div>
  );
}

export const Brand = () => (
  <span class="brand">
    <svg viewBox="0 0 20 20" aria-hidden="true">
      <path d="M1 1h8v8H1zM1 11h8v8H1zM11 11h8v8h-8z" />
      <circle cx="15" cy="5" r="4.5" />
    </svg>
    newkind
  </span>
);

export function TopBar() {
  const state = current();
  const help = () => (dialog.value = <Help />);
  useKeys({
    "mod+z": (event) => (event.shiftKey ? redo() : undo()),
    "mod+y": redo,
    "?": help,
  });
  return (
    <header class="top" aria-busy={busy.value}>
      <div class="identity">
        <Brand />
        <span class="soft" title={state.title}>
          {state.title}
        </span>
      </div>
      <Progress />
      <IconButton
        name="undo"
        title={`Undo (${MODIFIER} Z): ${state.undo ?? "nothing"}`}
        disabled={!state.undo}
        onClick={undo}
      />
      <IconButton
        name="redo"
        title={`Redo (${MODIFIER} Shift Z): ${state.redo ?? "nothing"}`}
        disabled={!state.redo}
        onClick={redo}
      />
      <IconButton name="theme" title="Light or dark" onClick={switchTheme} />
      <IconButton name="help" title="Shortcuts (?)" onClick={help} />
      <Button primary={!state.published} onClick={() => (dialog.value = <Publish />)}>
        Publish…
      </Button>
    </header>
  );
}
