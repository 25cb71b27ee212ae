import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { Depth, dialogs } from "../state/dialogs";

export type Keys = Record<string, ((event: KeyboardEvent) => unknown) | false | undefined>;

// Enter presses a button that was reached with Tab, but not one that merely was last clicked.
let byKeyboard = false;
addEventListener("keydown", ({ key }) => (byKeyboard ||= key === "Tab"));
addEventListener("pointerdown", () => (byKeyboard = false));

function belongsToTarget({ key, target }: KeyboardEvent) {
  const element = target as Element;
  if (element.matches("input:not([type=range], [type=checkbox]), select")) return true;
  return byKeyboard && (key === "Enter" || key === " ") && element.matches("button, a, input");
}

/** Shortcuts such as `c`, `Enter` or `mod+z`. Only those of the top dialog work while one is open. */
export function useKeys(keys: Keys) {
  const depth = useContext(Depth);
  const latest = useRef(keys);
  latest.current = keys;
  useLayoutEffect(() => {
    function press(event: KeyboardEvent) {
      if (dialogs.peek().length !== depth || event.defaultPrevented || event.altKey) return;
      if (belongsToTarget(event)) return;
      const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
      const run = latest.current[event.ctrlKey || event.metaKey ? `mod+${key}` : key];
      if (!run) return;
      event.preventDefault();
      if (!event.repeat || key.startsWith("Arrow")) run(event);
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}
