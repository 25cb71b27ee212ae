import { useState } from "preact/hooks";
import { useReply } from "../hooks";
import { Button, Dialog, Thumb, Waiting } from "../parts/basics";
import { close, decide } from "../store";
import { counted } from "../words";

type Half = { size: number; ids: number[] };

/** The typical images of a class's two halves become decisions, and the refit sorts the rest. */
export function Split({ label }: { label: string }) {
  const reply = useReply<{ halves: Half[] }>("halves", { label }, null);
  const [names, setNames] = useState([label, ""]);
  const [left, setLeft] = useState<number[]>([]);
  const halves = reply.data?.halves ?? [];
  const ready = names.every((name) => name.trim()) && names[0] !== names[1];

  async function split() {
    const decisions = halves.flatMap(({ ids }, half) =>
      ids.filter((id) => !left.includes(id)).map((id) => ({ id, label: names[half] as string })),
    );
    close();
    await decide(decisions);
  }

  return (
    <Dialog title={`Split ${label}`} kind="wide">
      {!reply.data && <Waiting {...reply} />}
      <div class="columns">
        {halves.map(({ size, ids }, half) => (
          <section key={half}>
            <input
              aria-label={`Name of part ${half + 1}`}
              placeholder="Name this part"
              maxLength={200}
              value={names[half]}
              onInput={(event) => setNames(names.with(half, event.currentTarget.value))}
              onKeyDown={(event) => event.key === "Enter" && !event.isComposing && ready && split()}
            />
            <p class="soft">About {counted(size, "image")}</p>
            <div class="frames">
              {ids.map((id) => (
                <button
                  key={id}
                  class={left.includes(id) ? "left-out" : ""}
                  aria-label="Leave out"
                  onClick={() =>
                    setLeft(left.includes(id) ? left.filter((x) => x !== id) : [...left, id])
                  }
                >
                  <Thumb id={id} />
                </button>
              ))}
            </div>
          </section>
        ))}
      </div>
      {reply.data && (
        <div class="row end">
          <p class="soft">
            These images are decided, and the rest follow. Click any that do not belong.
          </p>
          <Button primary disabled={!ready} onClick={split}>
            Split
          </Button>
        </div>
      )}
    </Dialog>
  );
}
