// Views that hand over a page at a time: correct what is wrong, then confirm the rest.

import { get, type Item, type Refusal } from "../api";
import { Empty, Header, Waiting } from "../parts/layout";
import { decide } from "../state/actions";
import { fail } from "../state/messages";
import { current } from "../state/overview";
import { dropSheet, useSheet } from "../state/sheets";
import { counted, number, percent } from "../words";
import { type Answers, type Finish, PAGE, SheetBench } from "./SheetBench";

const HINT = "Select the wrong ones to move them.";

/** Images that this tab is not asked about again until it is reloaded. */
const skipped = new Set<number>();
const skip = (ids: number[]) => ids.forEach((id) => skipped.add(id));

async function unskipped(route: "next" | "mistakes") {
  const { images } = await get(route, { count: PAGE + skipped.size });
  return images.filter(({ id }) => !skipped.has(id)).slice(0, PAGE);
}

/** Side by side, an image that does not belong stands out. */
const byClass = (images: Item[]) => images.toSorted((a, b) => a.label.localeCompare(b.label));

function confirmText({ all, open }: Answers) {
  if (!open.length) return "Next page";
  return `Confirm ${open.length < all.length ? "the other" : "all"} ${number(open.length)}`;
}

function confirmRest(answers: Answers, keep_decided: boolean): Finish | undefined {
  if (answers.selected.length) return undefined;
  const decisions = answers.open.map(({ id, label }) => ({ id, label }));
  const save = async () =>
    !decisions.length || decide(decisions, { keep_decided, finishesSheet: true });
  return { text: confirmText(answers), save };
}

const AllDecided = () => (
  <Empty title="Nothing is left to look at">
    <p>Publish when you are ready.</p>
  </Empty>
);

export function Queue() {
  const { sheet, error } = useSheet("queue", async () => ({
    images: byClass(await unskipped("next")),
  }));
  return (
    <>
      <Header
        title="Queue"
        lead="The images that the model learns most from. Correct the wrong ones and confirm the rest; the whole pile follows."
      />
      {!sheet && <Waiting error={error} />}
      {sheet?.entries.length === 0 && <AllDecided />}
      {sheet && sheet.entries.length > 0 && (
        <SheetBench
          sheet={sheet}
          hint={HINT}
          onSkip={skip}
          isAnswered={(now, first) => now.source === "person" || now.rejected.includes(first.label)}
          finish={(answers) => confirmRest(answers, true)}
        />
      )}
    </>
  );
}

/** The whole page is sent, each image with the prediction that was shown for it. */
function finishSpotCheck(answers: Answers): Finish | undefined {
  if (answers.selected.length) return undefined;
  const decisions = answers.all.map(({ first, now }) => ({
    id: now.id,
    label: now.label,
    predicted: first.label,
  }));
  function onFailure(error: Error) {
    fail(`Not saved. ${error.message}`);
    if ((error as Refusal).status === 409) dropSheet("sample");
  }
  const options = { sample: true, keep_decided: true, finishesSheet: true, onFailure };
  return { text: confirmText(answers), save: () => decide(decisions, options) };
}

export function SpotCheck() {
  const { sheet, error } = useSheet("sample", async () => ({
    images: byClass((await get("sample", { count: PAGE })).images),
  }));
  const { estimate } = current();
  const lead = estimate
    ? `${percent(estimate.right)} of the last ${counted(estimate.images, "image")} drawn were right. More pages narrow the interval.`
    : "Images drawn at random, to measure how much of the rest is right. A page counts once you confirm it.";
  return (
    <>
      <Header title="Spot check" lead={lead} />
      {!sheet && <Waiting error={error} />}
      {sheet?.entries.length === 0 && <AllDecided />}
      {sheet && sheet.entries.length > 0 && (
        <SheetBench
          sheet={sheet}
          hint={HINT}
          needsClass
          isAnswered={(now) => now.source === "person"}
          finish={finishSpotCheck}
        />
      )}
    </>
  );
}

export function Mistakes() {
  const { sheet, error } = useSheet("mistakes", async () => ({
    images: await unskipped("mistakes"),
  }));
  return (
    <>
      <Header
        title="Label mistakes"
        lead="Labels that the other labels speak against, the most doubtful first. Move the wrong ones. Those that you confirm are not listed again."
      />
      {!sheet && <Waiting error={error} />}
      {sheet?.entries.length === 0 && (
        <Empty title="No label looks wrong">
          <p>Each label was checked against the others by cross-validation.</p>
        </Empty>
      )}
      {sheet && sheet.entries.length > 0 && (
        <SheetBench
          sheet={sheet}
          hint={HINT}
          needsClass
          onSkip={skip}
          isAnswered={(now, first) =>
            now.source === "model" || now.checked || now.label !== first.label
          }
          finish={(answers) => confirmRest(answers, false)}
        />
      )}
    </>
  );
}
