// Views that hand over a page at a time: correct what is wrong, then confirm the rest.

import { useMemo, useRef, useState } from "preact/hooks";
import { type Decision, type Item, post } from "../api";
import { useReply } from "../hooks";
import { Empty, Header, Waiting } from "../parts/basics";
import { Bench } from "../parts/Bench";
import { act, current, spelling } from "../store";
import { counted, number, percent } from "../words";

const PAGE = 20;

interface Props {
  route: "next" | "sample" | "mistakes";
  empty: [string, string];
}

function Pages({ route, empty }: Props) {
  const [skipped, setSkipped] = useState<number[]>([]);
  // A correction on this page must not replace it. Any other step does, an undo for one.
  const seen = useRef({ step: -1, own: -1, turns: 0, skipped: 0 });
  if (current().step !== seen.current.step) {
    const turned = current().step !== seen.current.own;
    seen.current = { ...seen.current, step: current().step, own: -1 };
    if (turned)
      Object.assign(seen.current, { turns: seen.current.turns + 1, skipped: skipped.length });
  }
  const [, redraw] = useState({});
  const count = PAGE + seen.current.skipped;
  const reply = useReply<{ images: Item[] }>(route, { count }, seen.current.turns);
  const pages = useRef(0);
  const page = useMemo(() => {
    const items = reply.data?.images.filter(({ id }) => !skipped.includes(id)).slice(0, PAGE);
    // Side by side, an image that does not belong stands out.
    if (route !== "mistakes") items?.sort((a, b) => a.label.localeCompare(b.label));
    return items && { items, key: ++pages.current, turns: seen.current.turns };
  }, [reply.data]);

  if (!page || page.turns !== seen.current.turns) return <Waiting {...reply} />;
  if (!page.items.length)
    return (
      <Empty title={empty[0]}>
        <p>{empty[1]}</p>
      </Empty>
    );
  return (
    <Page
      key={page.key}
      items={page.items.filter(({ id }) => !skipped.includes(id))}
      sample={route === "sample"}
      onOwnStep={(step) => (seen.current.own = step)}
      onSkip={(ids) => setSkipped([...skipped, ...ids])}
      onTurn={() =>
        redraw(
          Object.assign(seen.current, { turns: seen.current.turns + 1, skipped: skipped.length }) &&
            {},
        )
      }
    />
  );
}

interface PageProps {
  items: Item[];
  sample: boolean; // it counts only as a whole, so corrections wait for the end of the page
  onOwnStep: (step: number) => void;
  onSkip: (ids: number[]) => void;
  onTurn: () => void;
}

function Page({ items, sample, onOwnStep, onSkip, onTurn }: PageProps) {
  const [given, setGiven] = useState(new Map<number, string>());
  const shown = items.map((item): Item => {
    const label = given.get(item.id);
    if (label === undefined) return item;
    return {
      ...item,
      label: spelling(label),
      source: "person",
      reason: undefined,
      suggested: undefined,
    };
  });
  const rest = shown.filter(({ id }) => sample || !given.has(id));

  async function correct(decisions: Decision[]) {
    const send = () => post("decisions", { decisions });
    if (!sample && !(await act(send, { then: ({ step }) => onOwnStep(step) }))) return false;
    setGiven(
      (before) => new Map([...before, ...decisions.map((d) => [d.id, d.label ?? ""] as const)]),
    );
    return true;
  }

  function finish() {
    const decisions = rest.map(({ id, label }) => ({ id, label }));
    if (decisions.length) act(() => post("decisions", { decisions, sample }));
    else onTurn();
  }

  let text = `Confirm ${rest.length < items.length ? "the other" : "all"} ${number(rest.length)}`;
  if (!rest.length) text = "Next page";
  return (
    <Bench
      ids={shown.map(({ id }) => id)}
      fixed={new Map(shown.map((item) => [item.id, item]))}
      onDecide={correct}
      onSkip={sample ? undefined : onSkip}
      hint="Select the wrong ones to move them."
      primary={(selected) => (selected.length ? undefined : { text, run: finish })}
    />
  );
}

const ALL_DECIDED: [string, string] = ["Nothing is left to look at", "Publish when you are ready."];

export const Queue = () => (
  <>
    <Header
      title="Queue"
      lead="The images that teach the most. Correct the wrong ones and confirm the rest; the whole pile follows."
    />
    <Pages route="next" empty={ALL_DECIDED} />
  </>
);

export function SpotCheck() {
  const { estimate } = current();
  const lead = estimate
    ? `${percent(estimate.right)} of the last ${counted(estimate.images, "image")} drawn were right. More pages narrow the interval.`
    : "Images drawn at random, to measure how much of the rest is right. A page is saved when you confirm it.";
  return (
    <>
      <Header title="Spot check" lead={lead} />
      <Pages route="sample" empty={ALL_DECIDED} />
    </>
  );
}

export const Mistakes = () => (
  <>
    <Header
      title="Label mistakes"
      lead="Labels that all the others speak against, the most doubtful first. Move the wrong ones; those that you confirm are not asked about again."
    />
    <Pages
      route="mistakes"
      empty={[
        "No label looks wrong",
        "Each was checked by cross-validation, in every class with four labels or more.",
      ]}
    />
  </>
);
