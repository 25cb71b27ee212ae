import { useEffect, useState } from "preact/hooks";
import { type Schemas, upload } from "../api";
import { act } from "../state/actions";
import { closeDialog, openDialog } from "../state/dialogs";
import { revision } from "../state/overview";
import { counted, number } from "../words";
import { Button, Choices } from "./controls";
import { Dialog } from "./Dialog";
import { Waiting } from "./layout";

type Plan = Schemas["ImportPreview"];
type Unclear = "take" | "skip" | undefined;

export function chooseImport() {
  const input = Object.assign(document.createElement("input"), { type: "file" });
  input.accept = ".csv,.tsv,.txt";
  input.onchange = () => input.files?.[0] && openDialog(<Import file={input.files[0]} />);
  input.click();
}

function Import({ file }: { file: File }) {
  const [unclear, setUnclear] = useState<Unclear>();
  const [reply, setReply] = useState<{ plan?: Plan; error?: string }>({});
  const [doubtful, setDoubtful] = useState(0); // the unclear rows, before the person chose
  useEffect(() => {
    let wanted = true;
    setReply({});
    upload("import/preview", file, { unclear }).then(
      (plan) => {
        if (wanted) setReply({ plan });
        if (!unclear) setDoubtful(plan.unclear);
      },
      (error: Error) => wanted && setReply({ error: error.message }),
    );
    return () => void (wanted = false);
  }, [unclear, revision.value]);

  function apply() {
    closeDialog();
    act(() => upload("import", file, { unclear }));
  }

  const { plan, error } = reply;
  const decisions = plan ? plan.new + plan.overwritten : 0;
  return (
    <Dialog title={`Import ${file.name}`} kind="medium">
      {plan ? <Planned {...plan} /> : <Waiting error={error} />}
      {doubtful > 0 && (
        <div class="notice row">
          <p>
            This file is from an earlier release, and {counted(doubtful, "row")} may be either your
            edits or old predictions.
          </p>
          <Choices<Unclear>
            name="Unclear rows"
            value={unclear}
            onChange={setUnclear}
            options={[
              ["take", "Take them"],
              ["skip", "Skip them"],
            ]}
          />
        </div>
      )}
      <div class="row end">
        <Button onClick={closeDialog}>Cancel</Button>
        <Button primary disabled={!decisions || (doubtful > 0 && !unclear)} onClick={apply}>
          Import {counted(decisions, "decision")}
        </Button>
      </div>
    </Dialog>
  );
}

const Planned = (plan: Plan) => (
  <>
    <div class="figures">
      <p>
        <b>{number(plan.rows)}</b> rows read
      </p>
      <p>
        <b>{number(plan.new)}</b> new decisions
      </p>
      <p>
        <b>{number(plan.overwritten)}</b> labels replaced
      </p>
    </div>
    {plan.new_classes.length > 0 && <p>New classes: {plan.new_classes.join(", ")}</p>}
    {plan.examples.length > 0 && (
      <div class="table">
        <table aria-label="Examples">
          <thead>
            <tr>
              <th>For example</th>
              <th>Now</th>
              <th>After</th>
            </tr>
          </thead>
          <tbody>
            {plan.examples.map(({ path, before, after }, n) => (
              <tr key={n}>
                <td class="path">{path}</td>
                <td>{before}</td>
                <td>{after}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    )}
  </>
);
