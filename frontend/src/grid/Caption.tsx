import type { Item } from "../api";
import { Icon } from "../parts/Icon";
import { Dot, Name } from "../parts/Name";
import { current } from "../state/overview";
import { percent } from "../words";

const REASONS: Record<NonNullable<Item["reason"]>, string> = {
  cluster: "Unseen cluster",
  unexplored: "Unexplored",
  edge: "Edge of a class",
  "close call": "Close call",
};

function noteOn(item: Item) {
  if (item.suggested) return `Looks like ${item.suggested}`;
  if (item.reason) return REASONS[item.reason];
  if (item.round < current().round) return `Round ${item.round}`;
}

export function Caption({ item, room, about }: { item: Item; room: number; about?: string }) {
  const rejected = item.rejected.find((label) => label === about || label === item.label);
  const note = rejected === undefined ? noteOn(item) : `Not ${rejected}`;
  return (
    <>
      {note && (
        <span class={rejected === undefined ? "note" : "note rejected"} title={note}>
          {note}
        </span>
      )}
      <div class="caption">
        <Dot label={item.label} />
        <Name label={item.label} room={room} />
        <span class="standing">
          {" "}
          {item.source === "person" ? (
            <span class="decided" role="img" aria-label="Decided">
              <Icon name="check" />
            </span>
          ) : (
            <small>{percent(item.confidence)}</small>
          )}
        </span>
      </div>
    </>
  );
}
