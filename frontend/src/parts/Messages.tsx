import { effect } from "@preact/signals";
import { useContext } from "preact/hooks";
import { merge } from "../state/actions";
import { Depth, dialogs } from "../state/dialogs";
import { dismissFailure, failures, namingQuestion, toast } from "../state/messages";
import { classOf } from "../state/overview";
import { link } from "../state/route";
import { undo } from "../state/undo";
import { counted } from "../words";
import { Button } from "./controls";

const TOAST_MS = 6000;

effect(() => {
  if (!toast.value) return;
  const timer = setTimeout(() => (toast.value = null), TOAST_MS);
  return () => clearTimeout(timer);
});

/** Drawn in the top dialog if there is one, because nothing under a dialog can be clicked. */
export function Messages() {
  if (useContext(Depth) !== dialogs.value.length) return null;
  const shown = toast.value;
  function undoIt() {
    toast.value = null;
    undo(shown?.step);
  }
  return (
    <div class="messages">
      {failures.value.map((text) => (
        <div key={text} class="toast error" role="alert">
          <span>{text}</span>
          <button onClick={() => dismissFailure(text)}>Dismiss</button>
        </div>
      ))}
      {dialogs.value.length === 0 && <NamingQuestion />}
      <div role="status">
        {shown && (
          <div class="toast">
            <span>{shown.text}</span>
            {shown.step !== undefined && <button onClick={undoIt}>Undo</button>}
          </div>
        )}
      </div>
    </div>
  );
}

/** It waits beside the work and takes no key, so it cannot be answered by accident. */
function NamingQuestion() {
  const question = namingQuestion.value;
  const cluster = question && classOf(question.cluster);
  if (!question || !cluster?.size || !classOf(question.name)) return null;
  const close = () => (namingQuestion.value = null);
  const agree = () => {
    close();
    merge(question.cluster, question.name);
  };
  return (
    <section class="question" aria-label="Name the cluster?">
      <span>
        These images came from <b>{question.cluster}</b>, which has no name. Are its other{" "}
        {counted(cluster.size, "image")} <b>{question.name}</b> too?
      </span>
      <div class="row">
        <a href={link("class", question.cluster)}>Look at them</a>
        <Button onClick={close}>No</Button>
        <Button onClick={agree}>Yes, name them all</Button>
      </div>
    </section>
  );
}
