import { useState } from "preact/hooks";
import { post, type Schemas } from "../api";
import { useReply } from "../hooks/useReply";
import { useSeen } from "../hooks/useSeen";
import { Button } from "../parts/controls";
import { Empty, Header, Scroller, Waiting } from "../parts/layout";
import { act } from "../state/actions";
import { forgetSaved } from "../state/items";
import { unfinished } from "../state/queue";

const STEPS_AT_ONCE = 200;
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

async function revert(step: number) {
  await act(() => post("revert", { step }));
  forgetSaved();
}

function Steps({ steps }: { steps: Schemas["HistoryStep"][] }) {
  // A revert adds a row, which moves another step's button under the pointer.
  const seen = useSeen([], steps[0]?.step);
  return (
    <ol class="history" aria-label="Steps">
      {steps.map(({ step, time, summary, reverted, revertible }) => (
        <li key={step} class={reverted ? "reverted" : undefined}>
          <span>{summary}</span>
          <time dateTime={time}>{TIME.format(new Date(time))}</time>
          {reverted && <small>Reverted</small>}
          {!reverted && revertible && (
            <Button disabled={!seen || unfinished.value > 0} onClick={() => revert(step)}>
              Revert
            </Button>
          )}
          {!reverted && !revertible && <small />}
        </li>
      ))}
    </ol>
  );
}

export function History() {
  const [count, setCount] = useState(STEPS_AT_ONCE);
  const reply = useReply("history", { count });
  const steps = reply.data?.steps;
  return (
    <>
      <Header
        title="History"
        lead="Every step, from all tabs and scripts. Reverting one keeps the steps that came after it."
      />
      {!steps && <Waiting error={reply.error} />}
      {steps?.length === 0 && <Empty title="No step has been taken yet" />}
      {steps && steps.length > 0 && (
        <Scroller name="history">
          <Steps steps={steps} />
          {steps.length === count && (
            <Button onClick={() => setCount(count + STEPS_AT_ONCE)}>Show earlier steps</Button>
          )}
        </Scroller>
      )}
    </>
  );
}
