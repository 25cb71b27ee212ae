// The typical images of a class's two halves become decisions, and the refit sorts the rest.

import { useState } from "preact/hooks";
import { post } from "../api";
import { useReply } from "../hooks/useReply";
import { Button } from "../parts/controls";
import { Dialog } from "../parts/Dialog";
import { Waiting } from "../parts/layout";
import { Proposal } from "../parts/Proposal";
import { act } from "../state/actions";
import { classOf, current } from "../state/overview";
import { go, route } from "../state/route";
import { counted } from "../words";

const sameName = (a: string, b: string) => a.trim().toLowerCase() === b.trim().toLowerCase();

export function Split({ label }: { label: string }) {
  const reply = useReply("halves", { label }, { once: true });
  const [names, setNames] = useState([classOf(label)?.unnamed ? "" : label, ""]);
  const [wrong, setWrong] = useState<number[]>([]);
  const [saving, setSaving] = useState(false);

  const halves = (reply.data?.halves ?? []).map((half, n) => ({
    ...half,
    name: names[n] as string,
    kept: half.ids.filter((id) => !wrong.includes(id)),
  }));
  const named = names.every((name) => name.trim());
  let problem = "";
  if (named && sameName(names[0] as string, names[1] as string)) {
    problem = "Give the two halves different names. Case and spacing do not count.";
  } else if (halves.some(({ kept }) => !kept.length)) {
    problem = "Each half needs at least one image that belongs in it.";
  }
  const ready = named && !problem && !saving;

  async function split() {
    if (!ready) return;
    const { visit } = route.value;
    const body = {
      label,
      halves: halves.map(({ name, ids, kept }) => ({
        name,
        ids: kept,
        not: ids.filter((id) => wrong.includes(id)),
      })),
    };
    setSaving(true);
    const change = await act(() => post("split", body));
    setSaving(false);
    const leaving = change?.labels.findLast((name) => name !== label);
    if (leaving !== undefined && route.value.visit === visit) go("grow", leaving);
  }

  function noteOn({ name, size, decided }: (typeof halves)[number]) {
    const notes = [`About ${counted(size, "image")}.`];
    if (!name.trim() || sameName(name, label)) return notes[0];
    const existing = current().classes.find((each) => sameName(each.label, name));
    if (existing) notes.push(`They join the existing class ${existing.label}.`);
    if (decided) notes.push(`${counted(decided, "decision")} not shown here will be taken back.`);
    return notes.join(" ");
  }

  return (
    <Dialog title={`Split ${label}`} kind="wide">
      <p class="soft">
        Name each half, and select the images that do not belong in it. The images shown are then
        decided, and the rest of the class follows them.
      </p>
      {!reply.data && <Waiting error={reply.error} />}
      <div class="columns">
        {halves.map((half, n) => (
          <section key={n}>
            <input
              type="text"
              aria-label={`Name of half ${n + 1}`}
              placeholder="Name this half"
              maxLength={200}
              value={half.name}
              onInput={(event) => setNames(names.with(n, event.currentTarget.value))}
              onKeyDown={(event) => event.key === "Enter" && !event.isComposing && split()}
            />
            <Proposal ids={half.ids} selected={wrong} onSelect={setWrong} />
            <p class="soft">{noteOn(half)}</p>
          </section>
        ))}
      </div>
      {reply.data && (
        <div class="row end">
          <p class="problem" role="alert">
            {problem}
          </p>
          <Button primary disabled={!ready} onClick={split}>
            {saving ? "Saving…" : "Split"}
          </Button>
        </div>
      )}
    </Dialog>
  );
}
