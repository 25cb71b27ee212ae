// MorphoCluster's search (Schröder et al., 2020) for where a class ends: pages in order of likeness,
// doubling the stride while they are all right, then bisecting. Only pages seen become decisions.

import { useState } from "preact/hooks";
import type { Decision } from "../api";
import { useReply } from "../hooks";
import { Button, Empty, Header, Waiting } from "../parts/basics";
import { Bench } from "../parts/Bench";
import { classOf, decide, go } from "../store";
import { counted, number } from "../words";

const PAGE = 20;

export function Grow({ subject: label }: { subject: string }) {
  const reply = useReply<{ ids: number[] }>("list", { near: label, show: "undecided" }, null);
  // The last page known to be all right, and the first known not to be.
  const [{ good, bad }, setBounds] = useState({ good: -1, bad: Infinity });
  const [handled, setHandled] = useState<Decision[]>([]);
  const pages = Math.ceil((reply.data?.ids.length ?? 0) / PAGE);
  const over = good + 1 >= Math.min(bad, pages);
  const page = bad < Infinity ? (good + bad) >> 1 : Math.min(Math.max(2 * good + 1, 0), pages - 1);
  const ids = (reply.data?.ids ?? [])
    .slice(page * PAGE, (page + 1) * PAGE)
    .filter((id) => !handled.some((decision) => decision.id === id));

  async function finish(wrong: number[]) {
    const right = ids.filter((id) => !wrong.includes(id));
    if (right.length && !(await decide(right.map((id) => ({ id, label }))))) return;
    const allRight = !wrong.length && handled.every((decision) => decision.label === label);
    setBounds(allRight ? { good: page, bad } : { good, bad: page });
    setHandled([]);
  }

  async function correct(decisions: Decision[]) {
    const change = await decide(decisions);
    if (change) setHandled((before) => [...before, ...decisions]);
    return change;
  }

  function text(wrong: number) {
    if (wrong === ids.length) return "None belong";
    return wrong ? `Add the other ${number(ids.length - wrong)}` : `Add all ${number(ids.length)}`;
  }

  const found = classOf(label);
  return (
    <>
      <Header
        title={`Grow ${label}`}
        lead={
          over
            ? ""
            : `Page ${number(page + 1)} of ${number(pages)}, by likeness. Select the images that do not belong.`
        }
      >
        <Button primary={over} onClick={() => go("class", label)}>
          Show the class
        </Button>
      </Header>
      {!reply.data ? (
        <Waiting {...reply} />
      ) : over ? (
        <Empty title="You have found its edge">
          <p>
            {label} now has {counted(found?.size ?? 0, "image")}: {number(found?.decided ?? 0)} that
            you decided, and the rest predicted from those.
          </p>
        </Empty>
      ) : (
        <Bench
          key={page}
          ids={ids}
          onDecide={correct}
          hint="Select those that do not belong."
          primary={(wrong) => ({ text: text(wrong.length), run: finish })}
        />
      )}
    </>
  );
}
