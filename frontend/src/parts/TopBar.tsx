import { useRef } from "preact/hooks";
import { useKeys } from "../hooks/useKeys";
import { openDialog } from "../state/dialogs";
import { current } from "../state/overview";
import { publishing } from "../state/publishing";
import { unfinished } from "../state/queue";
import { go, link, route } from "../state/route";
import { nextRedo, nextUndo, redo, undo, undoKeys } from "../state/undo";
import { counted, MODIFIER, number, percent } from "../words";
import { Button, IconButton } from "./controls";
import { Help } from "./Help";
import { Icon } from "./Icon";
import { Publish } from "./Publish";
import { drawerOpen } from "./Sidebar";

const page = document.documentElement;
page.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (page.dataset.theme || system) === "dark" ? "light" : "dark";
  page.dataset.theme = other === system ? "" : other;
  localStorage.setItem("theme", page.dataset.theme);
}

function Progress() {
  const { decided, pile, earlier_decided, estimate } = current();
  const basis =
    estimate &&
    `A 95% interval, from ${counted(estimate.images, "image")} drawn at random. ` +
      `You have made ${counted(estimate.since, "decision")} since.`;
  return (
    <div class="progress">
      <progress value={decided} max={pile} aria-label="Decided" />
      <span>
        <b>{number(decided)}</b> of {number(pile)} decided
        {earlier_decided > 0 && `, and ${number(earlier_decided)} in earlier rounds`}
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

/** Searches the class that is open, or else all images. */
function SearchBox() {
  const input = useRef<HTMLInputElement>(null);
  const { view, subject, options, visit } = route.value;
  const { words } = current();
  const prompt = words.searchable ? "Words or a path" : "Search paths";
  useKeys({ "/": () => input.current?.select() });
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const text = input.current?.value.trim();
    input.current?.blur();
    if (view === "class") go("search", text, { label: subject });
    else go("search", text, view === "search" ? options : {});
  }
  return (
    <form class="search" role="search" onSubmit={submit}>
      <Icon name="search" />
      <input
        ref={input}
        key={visit}
        type="search"
        aria-label="Search"
        placeholder={view === "class" ? "Search this class" : prompt}
        title={words.note ?? undefined}
        defaultValue={view === "search" ? subject : ""}
      />
    </form>
  );
}

export function TopBar() {
  const { title, published } = current();
  const saving = unfinished.value > 0;
  const help = () => openDialog(<Help />);
  useKeys({ ...undoKeys, "?": help });
  return (
    <header class="top" aria-busy={saving}>
      <IconButton name="menu" title="Menu" onClick={() => (drawerOpen.value = !drawerOpen.value)} />
      <div class="identity">
        <Brand />
        <span class="soft" title={title}>
          {title}
        </span>
      </div>
      <Progress />
      <SearchBox />
      <IconButton
        name="undo"
        title={`Undo (${MODIFIER} Z): ${nextUndo() ?? "nothing"}`}
        disabled={!nextUndo() && !saving}
        onClick={() => undo()}
      />
      <IconButton
        name="redo"
        title={`Redo (${MODIFIER} Shift Z): ${nextRedo() ?? "nothing"}`}
        disabled={!nextRedo()}
        onClick={redo}
      />
      <IconButton name="theme" title="Light or dark" onClick={switchTheme} />
      <IconButton name="help" title="Shortcuts (?)" onClick={help} />
      <Button primary={!published} onClick={() => openDialog(<Publish />)}>
        {publishing.value ? "Publishing…" : "Publish…"}
      </Button>
    </header>
  );
}
