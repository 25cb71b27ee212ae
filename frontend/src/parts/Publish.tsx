import { useState } from "preact/hooks";
import { type Change, post, request } from "../api";
import { act, close, current, refresh } from "../store";
import { counted, number } from "../words";
import { Button, Dialog } from "./basics";

interface Outcome {
  working?: boolean;
  error?: string;
  model?: string;
  kept?: string | null;
}

function importFile() {
  const input = Object.assign(document.createElement("input"), { type: "file", accept: ".csv" });
  input.onchange = () => {
    close();
    act(() => request<Change>("import", { method: "POST", body: input.files?.[0] }));
  };
  input.click();
}

export function Publish() {
  const { decided, pile, classes, published, edited } = current();
  const [{ working, error, model, kept }, setOutcome] = useState<Outcome>({});
  const unnamed = classes.filter((each) => each.unnamed).length;

  async function publish() {
    setOutcome({ working: true });
    setOutcome(await post<Outcome>("publish").catch(({ message }: Error) => ({ error: message })));
    await refresh();
  }

  if (model) {
    return (
      <Dialog title="Published">
        <p>
          The model is now <code>{model}</code>. A service that is running on it has the new classes
          within seconds. To start one, or to get a folder for each class:
        </p>
        <pre>{"newkind serve RUN\nnewkind sort RUN --out sorted"}</pre>
        {kept && (
          <p class="notice">
            Your edited assignments.csv is kept as <code>{kept}</code>. Import it to apply the
            edits.
          </p>
        )}
        <div class="row end">
          <Button primary onClick={close}>
            Done
          </Button>
        </div>
      </Dialog>
    );
  }
  return (
    <Dialog title="Publish">
      <div class="figures">
        <p>
          <b>{number(decided)}</b> decided by you
        </p>
        <p>
          <b>{number(pile - decided)}</b> predicted
        </p>
        <p>
          <b>{number(classes.length)}</b> classes
        </p>
      </div>
      <p>
        This writes <code>assignments.csv</code>, the report and the model, with no retraining. You
        can still undo afterwards, and publish again.
        {published && " Nothing has changed since the last time."}
      </p>
      {unnamed > 0 && (
        <p class="notice">{counted(unnamed, "class has", "classes have")} no name yet.</p>
      )}
      {edited && (
        <p class="notice">assignments.csv was edited by hand. It will be kept as a copy.</p>
      )}
      {error && (
        <p class="notice error" role="alert">
          {error}
        </p>
      )}
      <div class="row end">
        <a href="api/assignments.csv" download>
          Download CSV
        </a>
        <Button onClick={importFile} disabled={working}>
          Import CSV…
        </Button>
        <Button primary onClick={publish} disabled={working}>
          {working ? "Publishing…" : "Publish"}
        </Button>
      </div>
    </Dialog>
  );
}
