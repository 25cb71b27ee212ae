// Finding where a class ends. The server chooses each page from the answers so far.

import { type Class, get } from "../api";
import { useClass } from "../hooks/useClass";
import { Button } from "../parts/controls";
import { Empty, Header, Waiting } from "../parts/layout";
import { decide, nameNow } from "../state/actions";
import { go } from "../state/route";
import { keepSheet, useSheet } from "../state/sheets";
import { counted, number } from "../words";
import { Vanished } from "./OneClass";
import { type Answers, type Finish, PAGE, SheetBench } from "./SheetBench";

export function Grow({ subject }: { subject: string }) {
  const found = useClass(subject);
  return found ? <Growing key={found.cluster} {...found} /> : <Vanished label={subject} />;
}

function finish(label: string, { all, open, selected }: Answers): Finish {
  const right = open.filter(({ id }) => !selected.includes(id)).length;
  const decisions = open.map(({ id }) =>
    selected.includes(id) ? { id, not: label } : { id, label },
  );
  let text = `Add ${right < all.length ? "the other" : "all"} ${number(right)}`;
  if (!right) text = open.length ? "None belong" : "Next page";
  const save = async () =>
    !decisions.length || decide(decisions, { keep_decided: true, finishesSheet: true });
  return { text, save };
}

function Growing({ label, cluster, size, decided }: Class) {
  const { sheet, error } = useSheet(`grow/${cluster}`, () =>
    get("grow", { label: nameNow(label), count: PAGE }),
  );
  const hasPage = Boolean(sheet?.entries.length);
  const atEdge = sheet && (!hasPage || sheet.last);
  return (
    <>
      <Header
        title={`Grow ${label}`}
        lead={`The undecided images most like this class. Each answer moves its edge. It now has ${counted(size, "image")}, ${number(decided)} of them decided.`}
      >
        <Button onClick={() => go("class", label)}>Show the class</Button>
      </Header>
      {!sheet && <Waiting error={error} />}
      {atEdge && (
        <Empty title="You have found its edge">
          <p>The images that are left are unlikely to be {label}.</p>
          <div class="row">
            {hasPage && (
              <Button onClick={() => keepSheet({ ...sheet, last: false })}>Look at more</Button>
            )}
            <Button primary onClick={() => go("candidates")}>
              Go to the candidates
            </Button>
          </div>
        </Empty>
      )}
      {sheet && !atEdge && (
        <SheetBench
          sheet={sheet}
          about={label}
          hint={`Select those that are not ${label}.`}
          isAnswered={(now) => now.source === "person" || now.rejected.includes(label)}
          finish={(answers) => finish(label, answers)}
        />
      )}
    </>
  );
}
