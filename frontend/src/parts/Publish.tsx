import { useState } from "preact/hooks";
import type { Schemas } from "../api";
import { useReply } from "../hooks/useReply";
import { closeDialog } from "../state/dialogs";
import { current, revision } from "../state/overview";
import { publish, publishing } from "../state/publishing";
import { unfinished } from "../state/queue";
import { counted, number } from "../words";
import { Button } from "./controls";
import { ask, Dialog } from "./Dialog";
import { chooseImport } from "./Import";
import { Waiting } from "./layout";
import { Dot, Name } from "./Name";

type Preview = Schemas["PublishPreview"];

function Difference({ by, matters = false }: { by: number; matters?: boolean }) {
  if (!by) return null;
  const tone = by > 0 ? "gain" : "loss";
  return (
    <small class={matters ? tone : undefined}>
      {by > 0 ? "+" : "−"}
      {number(Math.abs(by))}
    </small>
  );
}

/** The classes that lose the most right answers come first, then those that change most. */
function ClassTable({ classes, held_out }: Preview) {
  const lost = (c: Preview["classes"][number]) => Math.max(0, c.right_before - c.right_after);
  const moved = (c: Preview["classes"][number]) => Math.abs(c.after - c.before);
  const rows = classes.toSorted((a, b) => lost(b) - lost(a) || moved(b) - moved(a));
  return (
    <div class="table">
      <table aria-label="What changes">
        <thead>
          <tr>
            <th>Class</th>
            <th>Images</th>
            {held_out > 0 && <th>Right on held-out labels</th>}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={row.label}>
              <td>
                <Dot label={row.label} /> <Name label={row.label} />
              </td>
              <td>
                <Difference by={row.after - row.before} /> {number(row.after)}
              </td>
              {held_out > 0 && (
                <td>
                  <Difference by={row.right_after - row.right_before} matters />{" "}
                  {row.held_out ? `${number(row.right_after)} of ${number(row.held_out)}` : "–"}
                </td>
              )}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

const Done = ({ model, kept }: Schemas["Published"]) => (
  <Dialog title="Published">
    <p>
      The model is now <code>{model}</code>. A service that is running on it has the new classes
      within seconds. To start one, or to get a folder for each class:
    </p>
    <pre>{"newkind serve RUN\nnewkind sort RUN --out sorted"}</pre>
    {kept && (
      <p class="notice">
        The earlier assignments.csv is kept as <code>{kept}</code>. If you edited it, import it to
        apply the edits.
      </p>
    )}
    <div class="row end">
      <Button primary onClick={closeDialog}>
        Done
      </Button>
    </div>
  </Dialog>
);

export function Publish() {
  const [done, setDone] = useState<Schemas["Published"] | null>(null);
  return done ? <Done {...done} /> : <Proposed onDone={setDone} />;
}

function Proposed({ onDone }: { onDone: (done: Schemas["Published"] | null) => void }) {
  const { classes, published, edited } = current();
  const reply = useReply("preview");
  const preview = reply.data;
  const isCurrent = reply.revision === revision.value && unfinished.value === 0;
  const unnamed = classes.filter((each) => each.unnamed).length;

  function start() {
    if (!preview) return;
    const { step, verdict, message } = preview;
    const send = () => publish({ step, accept_worse: verdict === "worse" }).then(onDone);
    if (verdict !== "worse") return send();
    ask({
      title: "Publish a worse model?",
      text: `${message} A running service would switch to it.`,
      yes: "Publish anyway",
      onYes: send,
    });
  }

  return (
    <Dialog title="Publish" kind="medium">
      <p class="soft">
        This writes your decisions into the model, <code>assignments.csv</code> and the report, with
        no retraining. {published && "Nothing has changed since the last time."}
      </p>
      {!preview && <Waiting error={reply.error} />}
      {preview && <p class={`notice verdict ${preview.verdict}`}>{preview.message}</p>}
      {preview && <ClassTable {...preview} />}
      {unnamed > 0 && (
        <p class="soft">{counted(unnamed, "class has", "classes have")} no name yet.</p>
      )}
      {edited && (
        <p class="notice">assignments.csv was edited by hand. It will be kept as a copy.</p>
      )}
      <div class="row end">
        <a href="api/assignments.csv" download="assignments.csv">
          Download CSV
        </a>
        <Button onClick={chooseImport}>Import CSV…</Button>
        <Button primary onClick={start} disabled={!preview || !isCurrent}>
          {publishing.value ? "Publishing…" : "Publish"}
        </Button>
      </div>
    </Dialog>
  );
}
