import { post } from "../api";
import { useKeys, useReply } from "../hooks";
import { Button, Dot, Empty, Header, Thumb, Waiting } from "../parts/basics";
import { act, classOf, current, link } from "../store";
import { counted } from "../words";

type Side = { label: string; ids: number[] };

function Pair({ a, b }: { a: Side; b: Side }) {
  const same = () => act(() => post("rename", { label: a.label, name: b.label }));
  const different = () => act(() => post("different", { label: a.label, other: b.label }));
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
        <p class="soft">A merge keeps the name on the right.</p>
        <Button keys="Y" onClick={same}>
          Same: merge them
        </Button>
        <Button keys="N" onClick={different}>
          Different
        </Button>
      </footer>
    </div>
  );
}

function Next() {
  const reply = useReply<{ pairs: [Side, Side][] }>("pairs", { count: 1 }, null);
  if (!reply.data) return <Waiting {...reply} />;
  const [pair] = reply.data.pairs;
  if (pair) return <Pair a={pair[0]} b={pair[1]} />;
  return (
    <Empty title="No pair is left to ask about">
      <p>A new class comes here when it looks like another class.</p>
    </Empty>
  );
}

export const Pairs = () => (
  <>
    <Header
      title="Are these the same class?"
      lead="Each new class beside the class most like it, the closest pair first."
    />
    <Next key={current().step} />
  </>
);
