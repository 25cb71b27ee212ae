// A few images that are proposed as one class. As on every page, one selects those that are wrong.

import { Viewer } from "../grid/Viewer";
import { decide, type Picked } from "../state/actions";
import { openDialog } from "../state/dialogs";
import { itemOf, useItems } from "../state/items";
import { go, route } from "../state/route";
import { counted, number } from "../words";
import { Icon } from "./Icon";
import { pickClass } from "./Picker";
import { Thumb } from "./Thumb";

interface Props {
  ids: number[];
  selected: number[];
  onSelect: (ids: number[]) => void;
}

export function Proposal({ ids, selected, onSelect }: Props) {
  useItems(ids);
  const toggle = (id: number) =>
    onSelect(selected.includes(id) ? selected.filter((each) => each !== id) : [...selected, id]);
  const open = (id: number) => openDialog(<Viewer ids={ids} first={id} show={itemOf} />);
  return (
    <div class="proposal" role="group" aria-label="Images">
      {ids.map((id) => (
        <div key={id} class="pick">
          <button
            data-id={id}
            title={itemOf(id)?.path}
            aria-label={itemOf(id)?.path ?? "Image"}
            aria-pressed={selected.includes(id)}
            onClick={() => toggle(id)}
          >
            <Thumb id={id} />
          </button>
          <button class="open" tabIndex={-1} aria-label="Open" onClick={() => open(id)}>
            <Icon name="open" />
          </button>
        </div>
      ))}
    </div>
  );
}

export function acceptText(ids: number[], wrong: number[]) {
  const kept = ids.filter((id) => !wrong.includes(id)).length;
  return kept < ids.length ? `Accept the other ${number(kept)}…` : "Accept…";
}

/** Ask for a name, give it to the images that are not `wrong`, and go on to grow that class. */
export function accept(
  ids: number[],
  wrong: number[],
  naming: { suggestions?: string[]; typed?: string },
) {
  async function onPick({ label, isNew }: Picked) {
    const { visit } = route.value;
    const decisions = ids.map((id) => (wrong.includes(id) ? { id, not: label } : { id, label }));
    const change = await decide(decisions, { create: isNew ? [label] : [], keep_decided: true });
    const [name] = change?.labels ?? [];
    if (name !== undefined && route.value.visit === visit) go("grow", name);
  }
  const kept = ids.filter((id) => !wrong.includes(id)).length;
  pickClass({ title: `A class for ${counted(kept, "image")}`, purpose: "name", onPick, ...naming });
}
