// Lists of any length: the pile, a class, the images like one image, a search.

import { useMemo } from "preact/hooks";
import type { Query } from "../api";
import { Bench } from "../grid/Bench";
import { useKeptRef } from "../hooks/useKept";
import { type Loaded, useReply } from "../hooks/useReply";
import { Button, Choices } from "../parts/controls";
import { Empty, Header, Waiting } from "../parts/layout";
import { type Decision, decisionsSince } from "../state/items";
import { current } from "../state/overview";
import { route, setOptions } from "../state/route";
import { counted } from "../words";

type ListQuery = NonNullable<Query<"list">>;
export type Show = NonNullable<ListQuery["show"]>;
type Order = NonNullable<ListQuery["order"]>;

const ORDERS: [Order, string][] = [
  ["typical", "Typical first"],
  ["doubtful", "Doubtful first"],
];

function shows(): [Show, string][] {
  const earlier: [Show, string][] = current().earlier ? [["earlier", "Earlier rounds"]] : [];
  return [
    ["all", "All"],
    ["undecided", "Undecided"],
    ["decided", "Decided"],
    ...earlier,
    ["labelled", "Training labels"],
  ];
}

/** The address's value for an option, if it is one of the choices, and otherwise the first. */
function chosen<T extends string>(option: string, choices: [T, string][]): T {
  const values = choices.map(([value]) => value);
  return values.find((value) => value === route.value.options[option]) ?? (values[0] as T);
}

export const chosenShow = () => chosen("show", shows());

export const ShowChoices = () => (
  <Choices
    name="Show"
    value={chosenShow()}
    options={shows()}
    onChange={(show) => setOptions({ show })}
  />
);

interface ListProps {
  name: string;
  reply: Loaded<{ ids: number[] }>;
  show: Show;
  label?: string | null;
  empty?: string;
}

export function List({ name, reply, show, label, empty = "No images here" }: ListProps) {
  // A refit reorders the list a little. Images keep their places, and newcomers go last.
  const places = useKeptRef(`${name}/places`, new Map<number, number>()).current;
  const ordered = useMemo(() => {
    const place = (id: number) => places.get(id) ?? places.size;
    reply.data?.ids.forEach((id) => places.set(id, place(id)));
    return reply.data?.ids.toSorted((a, b) => place(a) - place(b));
  }, [reply.data]);
  if (!ordered) return <Waiting error={reply.error} />;

  function leavesList(decision: Decision | undefined) {
    if (!decision) return false;
    if ("not" in decision) return decision.not === label;
    if (decision.label === null) return show === "decided";
    return show === "undecided" || (Boolean(label) && decision.label !== label);
  }
  const ids = ordered.filter((id) => !leavesList(decisionsSince(id, reply.revision).at(-1)));
  if (!ids.length) return <Empty title={empty} />;
  return <Bench key={name} name={name} ids={ids} about={label ?? undefined} />;
}

export function Filtered({ label, like }: { label?: string; like?: number }) {
  const show = chosenShow();
  const order = chosen("order", ORDERS);
  const reply = useReply("list", { label, like, show, order });
  return (
    <>
      <div class="row filters">
        <ShowChoices />
        {like === undefined && (
          <Choices
            name="Order"
            value={order}
            options={ORDERS}
            onChange={(order) => setOptions({ order })}
          />
        )}
      </div>
      <List name={`${show}/${order}`} reply={reply} show={show} label={label} />
    </>
  );
}

export function All() {
  const { pile, earlier } = current();
  const more = earlier ? `, and ${counted(earlier, "image")} from earlier rounds` : "";
  return (
    <>
      <Header title="All images" lead={`${counted(pile, "image")} in the pile${more}`} />
      <Filtered />
    </>
  );
}

export const Like = ({ subject }: { subject: string }) => (
  <>
    <Header title="Similar images" lead="The whole pile, by likeness to the image that you chose.">
      <Button onClick={() => history.back()}>Back</Button>
    </Header>
    <Filtered like={Number(subject)} />
  </>
);
