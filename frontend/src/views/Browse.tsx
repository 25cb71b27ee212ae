// Every image of a class, of a candidate, or of the pile.

import { useMemo, useState } from "preact/hooks";
import { type Class, post, type Query } from "../api";
import { useKeys, useReply } from "../hooks";
import { Button, Choices, Empty, Header, Waiting } from "../parts/basics";
import { type Action, Bench } from "../parts/Bench";
import { pickClass } from "../parts/Picker";
import { act, classOf, current, decide, dialog, go, link, spelling } from "../store";
import { counted, number } from "../words";
import { Split } from "./Split";

interface ListProps {
  query: Query;
  preselected?: boolean;
  primary?: (selected: number[]) => Action | undefined;
}

function List({ query, ...bench }: ListProps) {
  const list = useReply<{ ids: number[] }>("list", query, current().step);
  // A refit reorders the list a little. Images keep their places, and newcomers go last.
  const [places] = useState(() => new Map<number, number>());
  const ids = useMemo(() => {
    const place = (id: number) => places.get(id) ?? places.size;
    list.data?.ids.forEach((id) => places.set(id, place(id)));
    return list.data?.ids.toSorted((a, b) => place(a) - place(b));
  }, [list.data]);
  if (!ids) return <Waiting {...list} />;
  if (!ids.length) return <Empty title="No images here" />;
  return <Bench ids={ids} only={query.label?.toString()} {...bench} />;
}

function Filtered({ query, ordered = true }: { query: Query; ordered?: boolean }) {
  const [show, setShow] = useState("all");
  const [order, setOrder] = useState("typical");
  return (
    <>
      <div class="row filters">
        <Choices
          name="Show"
          value={show}
          onChange={setShow}
          options={[
            ["all", "All"],
            ["undecided", "Undecided"],
            ["decided", "Decided"],
            ["labelled", "Training labels"],
          ]}
        />
        {ordered && (
          <Choices
            name="Order"
            value={order}
            onChange={setOrder}
            options={[
              ["typical", "Typical first"],
              ["doubtful", "Doubtful first"],
            ]}
          />
        )}
      </div>
      <List key={show + order} query={{ ...query, show, order }} />
    </>
  );
}

export const All = () => (
  <>
    <Header title="All images" lead={`${counted(current().pile, "image")} in the pile`} />
    <Filtered query={{}} />
  </>
);

export const Like = ({ subject }: { subject: string }) => (
  <>
    <Header title="Similar images" lead="The whole pile, by likeness to the image that you chose.">
      <Button onClick={() => history.back()}>Back</Button>
    </Header>
    <Filtered query={{ like: subject }} ordered={false} />
  </>
);

export function OneClass({ subject }: { subject: string }) {
  const found = classOf(subject);
  if (found) return <ClassImages {...found} />;
  return (
    <Empty title={`There is no class ${subject} now`}>
      <p>It was renamed, merged or dissolved, or its images went to other classes.</p>
      <a href={link("queue")}>Go to the queue</a>
    </Empty>
  );
}

function ClassImages({ label, status, unnamed, size, decided, labelled }: Class) {
  const become = async (name: string) => {
    if (await act(() => post("rename", { label, name }))) go("class", spelling(name));
  };
  const rename = () =>
    pickClass({ title: `Name ${label}`, naming: true, except: label, onPick: become });
  const merge = () => pickClass({ title: `Merge ${label} into`, except: label, onPick: become });
  const dissolve = async () => (await act(() => post("dissolve", { label }))) && go("queue");
  const grow = () => go("grow", label);
  useKeys({ r: status === "new" && rename, g: grow });
  const facts = [counted(size, "image"), `${number(decided)} decided`];
  if (labelled) facts.push(`learnt from ${counted(labelled, "training label")}`);
  return (
    <>
      <Header
        title={
          <>
            {label} <span class={`tag ${status}`}>{status}</span>
          </>
        }
        lead={facts.join(" · ")}
      >
        {status === "new" && (
          <>
            <Button keys="R" primary={unnamed} onClick={rename}>
              {unnamed ? "Name…" : "Rename…"}
            </Button>
            <Button onClick={merge}>Merge…</Button>
            <Button onClick={dissolve}>Dissolve</Button>
          </>
        )}
        <Button onClick={() => (dialog.value = <Split label={label} />)}>Split…</Button>
        <Button keys="G" onClick={grow}>
          Grow
        </Button>
      </Header>
      <Filtered query={{ label }} />
    </>
  );
}

export function Candidate({ subject }: { subject: string }) {
  function accept(ids: number[]) {
    async function onPick(label: string) {
      if (await decide(ids.map((id) => ({ id, label })))) go("grow", spelling(label));
    }
    pickClass({ title: `A class for ${counted(ids.length, "image")}`, naming: true, onPick });
  }
  const last = Number(subject) >= current().candidates.length;
  const next = () => go("candidate", Number(subject) + 1);
  useKeys({ "]": !last && next });
  return (
    <>
      <Header
        title={`Candidate ${subject}`}
        lead="A tight group that may be a rare class. Deselect what does not belong, then accept it."
      >
        <Button keys="]" disabled={last} onClick={next}>
          Next candidate
        </Button>
      </Header>
      <List
        query={{ candidate: subject }}
        preselected
        primary={(ids) => (ids.length ? { text: "Accept…", run: accept } : undefined)}
      />
    </>
  );
}
