import { useState } from "preact/hooks";
import { post, type Schemas } from "../api";
import { useKept } from "../hooks/useKept";
import { useSeen } from "../hooks/useSeen";
import { Button, Chips } from "../parts/controls";
import { Empty, Header, Scroller } from "../parts/layout";
import { accept, acceptText, Proposal } from "../parts/Proposal";
import { act } from "../state/actions";
import { decisionsSince, itemOf } from "../state/items";
import { current, revision } from "../state/overview";
import { link } from "../state/route";
import { counted } from "../words";

const SHOWN = 24; // of a candidate's images. Only those shown are decided

/** Two expected names may have the same best match. */
const identity = ({ ids, expected }: Schemas["Candidate"]) => `${ids[0]}/${expected ?? ""}`;

interface CardProps {
  candidate: Schemas["Candidate"];
  rank: number;
  onDismiss: () => void;
}

function Card({ candidate, rank, onDismiss }: CardProps) {
  const ids = candidate.ids.slice(0, SHOWN);
  const [wrong, setWrong] = useKept<number[]>(`candidate/${identity(candidate)}`, []);
  // When the list moves up, a second click would land on a card that nobody has looked at.
  const seen = useSeen(ids, `${rank}/${ids[0]}`);
  const { suggestions, expected } = candidate;
  const name = (typed?: string) =>
    accept(ids, wrong, { suggestions: expected ? [expected] : suggestions, typed });
  const predicted = new Set(ids.flatMap((id) => itemOf(id)?.label ?? []));
  return (
    <section class="card" aria-label={`Candidate ${rank}`}>
      <header>
        <h2>{expected ? `Best matches for “${expected}”` : `Candidate ${rank}`}</h2>
        <p class="soft">
          {counted(candidate.ids.length, "image")}
          {predicted.size > 0 && `, now in ${[...predicted].slice(0, 2).join(" and ")}`}
          {predicted.size > 2 && " and others"}
        </p>
        <Chips names={suggestions} onPick={name} />
        <div class="row">
          <Button disabled={!seen} onClick={onDismiss}>
            Dismiss
          </Button>
          <Button primary disabled={ids.every((id) => wrong.includes(id))} onClick={() => name()}>
            {acceptText(ids, wrong)}
          </Button>
        </div>
      </header>
      <Proposal ids={ids} selected={wrong} onSelect={setWrong} />
    </section>
  );
}

export function Candidates() {
  const [leaving, setLeaving] = useState<number[]>([]); // members of those being dismissed

  async function dismiss(ids: number[]) {
    setLeaving((before) => [...before, ...ids]);
    await act(() => post("dismiss", { ids }));
    setLeaving((before) => before.filter((id) => !ids.includes(id)));
  }

  const isAnswered = (id: number) =>
    leaving.includes(id) || decisionsSince(id, revision.value).length > 0;
  const open = current().candidates.filter(({ ids }) => !ids.slice(0, SHOWN).every(isAnswered));
  return (
    <>
      <Header
        title="Candidates"
        lead="Images that may be new classes, the likeliest first. Select any that do not belong, then accept or dismiss."
      />
      {open.length ? (
        <Scroller name="candidates">
          <div class="cards">
            {open.map((candidate, n) => (
              <Card
                key={identity(candidate)}
                candidate={candidate}
                rank={n + 1}
                onDismiss={() => dismiss(candidate.ids)}
              />
            ))}
          </div>
        </Scroller>
      ) : (
        <Empty title="No candidate is left">
          <p>
            The <a href={link("queue")}>queue</a> also looks into regions that no label is near.
          </p>
        </Empty>
      )}
    </>
  );
}
