import { signal } from "@preact/signals";
import { useState } from "preact/hooks";
import type { Class } from "../api";
import { carried } from "../grid/useDrag";
import { current } from "../state/overview";
import { link, route } from "../state/route";
import { number } from "../words";
import { Icon, type IconName } from "./Icon";
import { Name } from "./Name";
import { Thumb } from "./Thumb";

const CLASSES_AT_ONCE = 100;

/** On a narrow screen the sidebar is a drawer. */
export const drawerOpen = signal(false);

function ViewEntry({ view, text, count }: { view: IconName; text: string; count?: number }) {
  return (
    <a href={link(view)} aria-current={route.value.view === view ? "page" : undefined}>
      <Icon name={view} />
      <span class="name">{text}</span>
      {count !== undefined && <small>{number(count)}</small>}
    </a>
  );
}

function ClassEntry({ label, cover, size, unnamed }: Class) {
  const { view, subject } = route.value;
  const isOpen = (view === "class" || view === "grow") && subject === label;
  return (
    <a
      href={link("class", label)}
      class={carried.value?.label === label ? "drop" : undefined}
      data-class={label}
      aria-current={isOpen ? "page" : undefined}
    >
      {cover === null ? <span class="thumb" /> : <Thumb key={cover} id={cover} />}
      <Name label={label} />
      {unnamed && <i class="unnamed" title="Not named yet" />}
      <small>{number(size)}</small>
    </a>
  );
}

function Section({ title, classes }: { title: string; classes: Class[] }) {
  const [shown, setShown] = useState(CLASSES_AT_ONCE);
  if (!classes.length) return null;
  return (
    <section aria-label={title}>
      <h2>
        {title} <small>{number(classes.length)}</small>
      </h2>
      {classes.slice(0, shown).map((each) => (
        <ClassEntry key={each.label} {...each} />
      ))}
      {classes.length > shown && (
        <button class="plain more" onClick={() => setShown(shown + CLASSES_AT_ONCE)}>
          Show more
        </button>
      )}
    </section>
  );
}

export function Sidebar() {
  const { classes, candidates, pile, earlier, pairs, mistakes } = current();
  const [typed, setTyped] = useState("");
  const found = classes
    .filter(({ label }) => label.toLowerCase().includes(typed.trim().toLowerCase()))
    .sort((a, b) => a.label.localeCompare(b.label, undefined, { numeric: true }));
  const close = () => (drawerOpen.value = false);
  return (
    <>
      {drawerOpen.value && <div class="scrim" onClick={close} />}
      <nav
        class={drawerOpen.value ? "open-drawer" : undefined}
        onClick={(event) => (event.target as Element).closest("a") && close()}
      >
        <ViewEntry view="queue" text="Queue" />
        <ViewEntry view="candidates" text="Candidates" count={candidates.length} />
        <ViewEntry view="pairs" text="Same class?" count={pairs} />
        <ViewEntry view="mistakes" text="Label mistakes" count={mistakes} />
        <ViewEntry view="sample" text="Spot check" />
        <ViewEntry view="map" text="Map" />
        <ViewEntry view="all" text="All images" count={pile + earlier} />
        <ViewEntry view="history" text="History" />
        <input
          type="search"
          placeholder="Find a class"
          aria-label="Find a class"
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
        <Section title="New classes" classes={found.filter(({ status }) => status === "new")} />
        <Section title="Old classes" classes={found.filter(({ status }) => status === "old")} />
        {!found.length && <p class="soft">No class has that in its name.</p>}
      </nav>
    </>
  );
}

/** The images that are being dragged, beside the pointer. */
export function Carried() {
  if (!carried.value) return null;
  const { ids, x, y } = carried.value;
  return (
    <div class="carried" style={{ left: `${x + 14}px`, top: `${y + 10}px` }}>
      <Thumb key={ids[0]} id={ids[0] as number} />
      <b>{number(ids.length)}</b>
    </div>
  );
}
