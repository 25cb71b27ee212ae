import { useState } from "preact/hooks";
import type { Query } from "../api";
import { useReply } from "../hooks/useReply";
import { Button } from "../parts/controls";
import { Dialog } from "../parts/Dialog";
import { Header, Waiting } from "../parts/layout";
import { accept, acceptText, Proposal } from "../parts/Proposal";
import { nameNow } from "../state/actions";
import { openDialog } from "../state/dialogs";
import { current } from "../state/overview";
import { route, setOptions } from "../state/route";
import { counted } from "../words";
import { chosenShow, List, ShowChoices } from "./Browse";

const PROPOSED = 24;

type SearchQuery = NonNullable<Query<"search">>;

/** The first undecided results, to be checked, named and grown. */
function MakeClass({ query }: { query: SearchQuery }) {
  const reply = useReply("search", { ...query, show: "undecided" }, { once: true });
  const [wrong, setWrong] = useState<number[]>([]);
  const ids = reply.data?.ids.slice(0, PROPOSED) ?? [];
  const suggestions = query.text ? [query.text] : [];
  return (
    <Dialog title="Make a class from this search" kind="wide">
      <p class="soft">
        {reply.data && !ids.length
          ? "Every result is decided already. Select some and choose New class instead."
          : "These are the first undecided results. Select any that do not belong. Grow then looks for the rest."}
      </p>
      {!reply.data && <Waiting error={reply.error} />}
      <Proposal ids={ids} selected={wrong} onSelect={setWrong} />
      <div class="row end">
        <Button
          primary
          disabled={ids.every((id) => wrong.includes(id))}
          onClick={() => accept(ids, wrong, { suggestions })}
        >
          {acceptText(ids, wrong)}
        </Button>
      </div>
    </Dialog>
  );
}

interface FieldProps {
  option: string;
  title: string;
  values?: string[];
}

function Field({ option, title, values }: FieldProps) {
  const shared = {
    value: route.value.options[option] ?? "",
    onChange: (event: Event) => setOptions({ [option]: (event.target as HTMLInputElement).value }),
  };
  return (
    <label>
      {title}
      {values ? (
        <input type="text" list={`values-${option}`} placeholder="any" {...shared} />
      ) : (
        <input type="date" {...shared} />
      )}
      <datalist id={`values-${option}`}>
        {values?.map((value) => (
          <option key={value} value={value} />
        ))}
      </datalist>
    </label>
  );
}

function Filters() {
  const filters = useReply("search/filters", undefined, { once: true }).data;
  return (
    <div class="row filters">
      <ShowChoices />
      <div class="row fields">
        {filters && filters.folders.length > 0 && (
          <Field option="folder" title="Folder" values={filters.folders} />
        )}
        {filters?.dated && <Field option="since" title="Taken from" />}
        {filters?.dated && <Field option="until" title="to" />}
        {Object.entries(filters?.columns ?? {}).map(([name, values]) => (
          <Field key={name} option={`column:${name}`} title={name} values={values} />
        ))}
      </div>
    </div>
  );
}

export function Search({ subject: text }: { subject: string }) {
  const { options } = route.value;
  const label = options.label && nameNow(options.label);
  const show = chosenShow();
  const where = Object.entries(options)
    .filter(([option]) => option.startsWith("column:"))
    .map(([option, value]) => `${option.slice("column:".length)}=${value}`);
  const { folder, since, until } = options;
  const query = { text, label, show, folder, since, until, where, count: 0 };
  const reply = useReply("search", query);
  const found = reply.data?.ids.length;
  const { searchable, note } = current().words;
  const byWords = reply.data?.by_words ?? searchable;
  const title = byWords ? `Best matches for “${text}”` : `Paths with “${text}”`;
  const lead = found === undefined ? "Searching…" : counted(found, "image");
  return (
    <>
      <Header title={text ? title : "Search"} lead={label ? `${lead} in ${label}` : lead}>
        {label && <Button onClick={() => setOptions({ label: "" })}>Search all classes</Button>}
        <Button disabled={!found} onClick={() => openDialog(<MakeClass query={query} />)}>
          Make a class from this search…
        </Button>
      </Header>
      {note && <p class="notice">{note}</p>}
      <Filters />
      <List
        name={JSON.stringify(query)}
        reply={reply}
        show={show}
        label={label}
        empty="No image matches"
      />
    </>
  );
}
