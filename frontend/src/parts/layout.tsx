import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { useKeptRef } from "../hooks/useKept";

interface Titled {
  title: ComponentChildren;
  children?: ComponentChildren;
}

export const Header = ({ title, lead, children }: Titled & { lead: ComponentChildren }) => (
  <header class="heading">
    <div>
      <h1>{title}</h1>
      <p>{lead}</p>
    </div>
    {children && <div class="row">{children}</div>}
  </header>
);

export const Empty = ({ title, children }: Titled) => (
  <div class="empty">
    <h2>{title}</h2>
    {children}
  </div>
);

/** Shown in place of a reply that has not come. */
export const Waiting = ({ error }: { error?: string }) =>
  error ? (
    <Empty title="This cannot be shown">
      <p role="alert">{error}</p>
    </Empty>
  ) : (
    <div class="empty" role="status" aria-label="Loading">
      <div class="spinner" />
    </div>
  );

/** A part that scrolls, and is at the same place again after Back. */
export function Scroller({ name, children }: { name: string; children: ComponentChildren }) {
  const element = useRef<HTMLDivElement>(null);
  const top = useKeptRef(`${name}/scroll`, 0);
  useLayoutEffect(() => element.current?.scrollTo(0, top.current), []);
  return (
    <div
      class="scroller"
      ref={element}
      onScroll={(event) => (top.current = event.currentTarget.scrollTop)}
    >
      {children}
    </div>
  );
}
