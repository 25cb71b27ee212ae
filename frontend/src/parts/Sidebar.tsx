import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Class } from "../api";
import { current, link, route } from "../store";
import { number } from "../words";
import { Icon, type IconName, Name, Thumb } from "./basics";

const FIRST_CANDIDATES = 5;
const FIRST_CLASSES = 100;

interface EntryProps {
  view: string;
  subject?: string | number;
  count?: number;
  children: ComponentChildren;
}

function Entry({ view, subject = "", count, children }: EntryProps) {
  const here = route.value.view === view && route.value.subject === String(subject);
  return (
    <a href={link(view, subject)} aria-current={here ? "page" : undefined}>
      {children}
      {count !== undefined && <small>{number(count)}</small>}
    </a>
  );
}

interface SectionProps<T> {
  title: string;
  entries: T[];
  first: number;
  show: (entry: T, at: number) => ComponentChildren;
}

function Section<T>({ title, entries, first, show }: SectionProps<T>) {
  const [shown, setShown] = useState(first);
  if (!entries.length) return null;
  return (
    <section aria-label={title}>
      <h2>
        {title} <small>{number(entries.length)}</small>
      </h2>
      {entries.slice(0, shown).map(show)}
      {entries.length > shown && (
        <button class="plain more" onClick={() => setShown(shown + FIRST_CLASSES)}>
          Show more
        </button>
      )}
    </section>
  );
}

const classEntry = ({ label, cover, size, unnamed }: Class) => (
  <Entry key={label} view="class" subject={label} count={size}>
    {cover === null ? <span class="thumb" /> : <Thumb key={cover} id={cover} />}
    <Name label={label} />
    {unnamed && <i class="unnamed" title="Not named yet" />}
  </Entry>
);

export function Sidebar() {
  const { classes, candidates, pile, pairs, mistakes } = current();
  const [typed, setTyped] = useState("");
  const found = classes
    .filter(({ label }) => label.toLowerCase().includes(typed.trim().toLowerCase()))
    .sort((a, b) => a.label.localeCompare(b.label, undefined, { numeric: true }));
  const views: [IconName, string, number?][] = [
    ["queue", "Queue"],
    ["sample", "Spot check"],
    ["pairs", "Same class?", pairs],
    ["mistakes", "Label mistakes", mistakes],
    ["map", "Map"],
    ["all", "All images", pile],
  ];
  return (
    <nav>
      {views.map(([view, text, count]) => (
        <Entry key={view} view={view} count={count}>
          <Icon name={view} />
          <span class="name">{text}</span>
        </Entry>
      ))}
      <input
        type="search"
        placeholder="Find a class"
        aria-label="Find a class"
        value={typed}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
      <Section
        title="New classes"
        entries={found.filter(({ status }) => status === "new")}
        first={FIRST_CLASSES}
        show={classEntry}
      />
      <Section
        title="Candidates"
        entries={typed ? [] : candidates}
        first={FIRST_CANDIDATES}
        show={({ ids, decided }, at) => (
          <Entry key={at} view="candidate" subject={at + 1} count={ids.length}>
            <Thumb id={ids[0] as number} />
            <span class="name">Candidate {at + 1}</span>
            {2 * decided >= ids.length && (
              <span class="decided">
                <Icon name="check" />
              </span>
            )}
          </Entry>
        )}
      />
      <Section
        title="Old classes"
        entries={found.filter(({ status }) => status === "old")}
        first={FIRST_CLASSES}
        show={classEntry}
      />
      {!found.length && <p class="soft">No class has that in its name.</p>}
    </nav>
  );
}
