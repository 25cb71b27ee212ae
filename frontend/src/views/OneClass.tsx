import { type Class, post } from "../api";
import { useClass } from "../hooks/useClass";
import { useKeys } from "../hooks/useKeys";
import { Button, Chips } from "../parts/controls";
import { ask } from "../parts/Dialog";
import { Empty, Header } from "../parts/layout";
import { pickClass } from "../parts/Picker";
import { act, merge, type Picked, rename } from "../state/actions";
import { openDialog } from "../state/dialogs";
import { classOf } from "../state/overview";
import { go, link } from "../state/route";
import { counted, number } from "../words";
import { Filtered } from "./Browse";
import { Split } from "./Split";

const HELP = {
  grow: "Look for more images of this class, a page at a time, until its edge is found.",
  split: "Divide this class in two. You check and name the typical images of each half.",
  dissolve: "Take this class away. Its images go to the classes that they are most like.",
};

export function OneClass({ subject }: { subject: string }) {
  const found = useClass(subject);
  return found ? <ClassImages {...found} /> : <Vanished label={subject} />;
}

export const Vanished = ({ label }: { label: string }) => (
  <Empty title={`There is no class ${label} now`}>
    <p>It was undone, renamed, merged or dissolved. The history shows which, and can revert it.</p>
    <div class="row">
      <a href={link("history")}>Open the history</a>·<a href={link("candidates")}>Candidates</a>·
      <a href={link("queue")}>Queue</a>
    </div>
  </Empty>
);

function askToMerge({ label, size }: Class, into: string) {
  ask({
    title: `Merge ${label} into ${into}?`,
    text:
      `${into} is a class already, with ${counted(classOf(into)?.size ?? 0, "image")}. ` +
      `It will also have the ${counted(size, "image")} of ${label}.`,
    yes: "Merge",
    onYes: () => merge(label, into),
  });
}

function askToDissolve({ label, decided }: Class) {
  const lost = decided ? ` This takes back your ${counted(decided, "decision")} for it.` : "";
  ask({
    title: `Dissolve ${label}?`,
    text: `${HELP.dissolve}${lost} You can revert it from the history.`,
    yes: "Dissolve",
    onYes: async () => (await act(() => post("dissolve", { label }))) && go("queue"),
  });
}

function ClassImages(own: Class) {
  const { label, status, unnamed, size, decided, labelled, suggestions } = own;

  function named(picked: Picked) {
    if (!picked.isNew) askToMerge(own, picked.label);
    else if (picked.label !== label) rename(label, picked.label);
  }

  const pickName = (typed?: string) =>
    pickClass({
      title: `${unnamed ? "Name" : "Rename"} ${label}`,
      purpose: "name",
      except: label,
      suggestions,
      typed,
      onPick: named,
    });
  const pickTarget = () =>
    pickClass({
      title: `Merge ${label} into`,
      purpose: "merge",
      except: label,
      onPick: (picked) => merge(label, picked.label),
    });
  const grow = () => go("grow", label);
  useKeys({ r: () => pickName(), g: grow });

  const facts = [counted(size, "image"), `${number(decided)} decided`];
  if (labelled) facts.push(counted(labelled, "training label"));
  const title = (
    <>
      {label} <span class={`tag ${status}`}>{status}</span>
    </>
  );
  return (
    <>
      <Header title={title} lead={facts.join(" · ")}>
        <Chips names={suggestions} onPick={pickName} />
        <Button keys="R" primary={unnamed} onClick={() => pickName()}>
          {unnamed ? "Name…" : "Rename…"}
        </Button>
        <Button onClick={pickTarget}>Merge…</Button>
        <Button title={HELP.split} onClick={() => openDialog(<Split label={label} />)}>
          Split…
        </Button>
        {status === "new" && (
          <Button title={HELP.dissolve} onClick={() => askToDissolve(own)}>
            Dissolve…
          </Button>
        )}
        <Button keys="G" title={HELP.grow} onClick={grow}>
          Grow
        </Button>
      </Header>
      <Filtered label={label} />
    </>
  );
}
