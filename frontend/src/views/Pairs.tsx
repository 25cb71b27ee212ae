import { useState } from "preact/hooks";
import { type Change, post, type Schemas } from "../api";
import { useKeys } from "../hooks/useKeys";
import { useReply } from "../hooks/useReply";
import { useSeen } from "../hooks/useSeen";
import { Button } from "../parts/controls";
import { Empty, Header, Waiting } from "../parts/layout";
import { Dot } from "../parts/Name";
import { Thumb } from "../parts/Thumb";
import { act, merge } from "../state/actions";
import { classOf, revision } from "../state/overview";
import { link } from "../state/route";
import { counted } from "../words";

type Side = Schemas["ClassExamples"];

function Pair({ a, b, isCurrent }: { a: Side; b: Side; isCurrent: boolean }) {
  const [saving, setSaving] = useState(false);
  const seen = useSeen([...a.ids, ...b.ids], `${a.label}\n${b.label}`);
  const disabled = saving || !seen || !isCurrent;

  async function answer(send: () => Promise<Change | null>) {
    if (disabled) return;
    setSaving(true);
    await send();
    setSaving(false);
  }

  const same = () => answer(() => merge(a.label, b.label));
  const different = () =>
    answer(() => act(() => post("different", { label: a.label, other: b.label })));
  useKeys({ y: same, n: different });
  return (
    <div class="bench">
      <div class="columns pair">
        {[a, b].map(({ label, ids }) => (
          <section key={label}>
            <h2>
              <Dot label={label} /> <a href={link("class", label)}>{label}</a>{" "}
              <small>{counted(classOf(label)?.size ?? 0, "image")}</small>
            </h2>
            <div class="frames">
              {ids.map((id) => (
                <Thumb key={id} id={id} />
              ))}
            </div>
          </section>
        ))}
      </div>
      <footer class="actions">
        <p class="soft">A merge keeps the name {b.label}.</p>
        <Button keys="Y" disabled={disabled} onClick={same}>
          Same: merge them
        </Button>
        <Button keys="N" disabled={disabled} onClick={different}>
          Different
        </Button>
      </footer>
    </div>
  );
}

export function Pairs() {
  const reply = useReply("pairs", { count: 1 });
  const [a, b] = reply.data?.pairs[0] ?? [];
  return (
    <>
      <Header
        title="Are these the same class?"
        lead="Each new class beside the class most like it, the closest pair first."
      />
      {!reply.data && <Waiting error={reply.error} />}
      {a && b && <Pair a={a} b={b} isCurrent={reply.revision === revision.value} />}
      {reply.data && !a && (
        <Empty title="No pair is left to ask about">
          <p>A new class comes here when it looks like another class.</p>
        </Empty>
      )}
    </>
  );
}
