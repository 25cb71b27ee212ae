import { useLayoutEffect } from "preact/hooks";
import { follow } from "../state/overview";
import { link, replace, route } from "../state/route";

/** The class that the address names. The address follows it through a rename or a merge. */
export function useClass(label: string) {
  const found = follow(label);
  useLayoutEffect(() => {
    const { view, options } = route.value;
    if (found && found.label !== label) replace(link(view, found.label, options));
  }, [label, found?.label]);
  return found;
}
