import { MODIFIER } from "../words";
import { Dialog } from "./Dialog";

const SHORTCUTS = {
  Select: [
    ["Click", "Select or deselect an image"],
    ["Shift Click", "Select all up to here"],
    ["Drag", "Select a rectangle, or drop on a class"],
    ["← → ↑ ↓", "Move; with Shift, extend"],
    [`${MODIFIER} A`, "Select all"],
    ["Esc", "Select none"],
    ["Space", "Open at full size"],
    ["L", "Show similar images"],
    ["/", "Search"],
  ],
  Decide: [
    ["C", "Confirm"],
    ["M", "Move to a class"],
    ["N", "Make a new class"],
    ["X", "Does not belong"],
    ["J", "Mark as junk"],
    ["U", "Take a decision back"],
    ["Enter", "Finish the page"],
    [`${MODIFIER} Z`, "Undo"],
    [`${MODIFIER} Shift Z`, "Redo"],
  ],
};

export const Help = () => (
  <Dialog title="Shortcuts" kind="wide">
    <div class="columns">
      {Object.entries(SHORTCUTS).map(([title, rows]) => (
        <dl key={title} aria-label={title}>
          {rows.map(([keys = "", text]) => (
            <div key={keys}>
              <dt>{text}</dt>
              <dd>
                {keys.split(" ").map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </dd>
            </div>
          ))}
        </dl>
      ))}
    </div>
  </Dialog>
);
