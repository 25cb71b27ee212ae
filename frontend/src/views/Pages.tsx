// Views that hand over a page at a time: correct what is wrong, then confirm the rest.

import { useEffect, useRef, useState } from "preact/hooks";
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

function Pages(props: Props) {
  const [turn, setTurn] = useState(0);
  const [skipped, setSkipped] = useState<number[]>([]);
  const next = () => setTurn((before) => before + 1);
  // A correction on this page must not replace it. Any other step does, an undo for one.
  const { step } = current();
  const expected = useRef(step);
  useEffect(() => {
    if (step !== expected.current) next();
    expected.current = step;
  }, [step]);
  return (
    <Turn
      key={turn}
      {...props}
      skipped={skipped}
      onOwnStep={(own) => (expected.current = own)}
      onSkip={(ids) => setSkipped([...skipped, ...ids])}
      onTurn={next}
    />
  );
}

interface Events {
  onOwnStep: (step: number) => void;
  onSkip: (ids: number[]) => void;
  onTurn: () => void;
}

function Turn({ route, empty, skipped, ...events }: Props & Events & { skipped: number[] }) {
  const [before] = useState(skipped);
  const reply = useReply<{ images: Item[] }>(route, { count: PAGE + before.length }, null);
  if (!reply.data) return <Waiting {...reply} />;
  const page = reply.data.images.filter(({ id }) => !before.includes(id)).slice(0, PAGE);
  if (!page.length)
    return (
      <Empty title={empty[0]}>
        <p>{empty[1]}</p>
      </Empty>
    );
  // Side by side, an image that does not belong stands out.
  if (route !== "mistakes") page.sort((a, b) => a.label.localeCompare(b.label));
  const items = page.filter(({ id }) => !skipped.includes(id));
  return <Page items={items} sample={route === "sample"} {...events} />;
}

interface PageProps extends Events {
  items: Item[];
  sample: boolean; // it counts only as a whole, so corrections wait for the end of the page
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
