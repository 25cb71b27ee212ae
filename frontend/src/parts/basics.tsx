import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Loaded } from "../hooks";
import { busy, classOf, close, current } from "../store";
import { colour } from "../words";

const ICONS = {
  queue: "M4 13h4l2 3h4l2-3h4M4 13l2.5-8h11l2.5 8v6H4z",
  sample: "M5 5h14v14H5zM9 9h.01M15 9h.01M12 12h.01M9 15h.01M15 15h.01",
  pairs: "M4 12a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0M9 12a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0",
  mistakes: "M6 21V4h12l-3 4.5 3 4.5H6",
  map: "M4 6l5-2 6 2 5-2v14l-5 2-6-2-5 2zM9 4v14M15 6v14",
  all: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
  undo: "M9 5L4 10l5 5M4 10h11a5 5 0 0 1 0 10h-3",
  redo: "M15 5l5 5-5 5M20 10H9a5 5 0 0 0 0 10h3",
  theme: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10z",
  help: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M9.5 9.5a2.5 2.5 0 1 1 3.5 2.3c-.7.4-1 1-1 1.7M12 17h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  open: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  close: "M6 6l12 12M18 6L6 18",
};

export type IconName = keyof typeof ICONS;

export const Icon = ({ name }: { name: IconName }) => (
  <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
    <path d={ICONS[name]} />
  </svg>
);

interface ButtonProps {
  children: ComponentChildren;
  onClick: () => unknown;
  keys?: string;
  primary?: boolean;
  disabled?: boolean;
}

export const Button = ({ children, onClick, keys, primary, disabled }: ButtonProps) => (
  <button
    type="button"
    class={primary ? "primary" : ""}
    disabled={disabled || busy.value}
    onClick={onClick}
  >
    {children}
    {keys && <kbd aria-hidden="true">{keys}</kbd>}
  </button>
);

interface IconButtonProps {
  name: IconName;
  title: string;
  onClick: () => unknown;
  disabled?: boolean;
}

export const IconButton = ({ name, title, ...rest }: IconButtonProps) => (
  <button type="button" class="plain" title={title} aria-label={title} {...rest}>
    <Icon name={name} />
  </button>
);

interface ChoicesProps<T> {
  name: string;
  value: T;
  options: [T, string][];
  onChange: (value: T) => void;
}

export const Choices = <T,>({ name, value, options, onChange }: ChoicesProps<T>) => (
  <div class="choices" role="group" aria-label={name}>
    {options.map(([option, text]) => (
      <button
        type="button"
        key={text}
        aria-pressed={option === value}
        onClick={() => onChange(option)}
      >
        {text}
      </button>
    ))}
  </div>
);

/** A name wraps. Past `room` letters it gives up its middle, since names differ at their ends. */
export function Name({ label, room = 60 }: { label: string; room?: number }) {
  const [letters, half] = [[...label], (room - 1) >> 1];
  const kept =
    letters.length > room ? [...letters.slice(0, half), "…", ...letters.slice(-half)] : letters;
  const words = kept.join("").split(/(?<=[_/.])/);
  return (
    <span class={letters.length > 0.8 * room ? "name packed" : "name"} title={label}>
      {words.flatMap((word, n) => (n ? [<wbr key={n} />, word] : word))}
    </span>
  );
}

export function Dot({ label }: { label: string }) {
  const cluster = classOf(label)?.cluster;
  return <i class="dot" style={cluster === undefined ? {} : { background: colour(cluster) }} />;
}

export const pictureUrl = (id: number, side?: number) =>
  `api/images/${id}?run=${current().run}${side ? `&side=${side}` : ""}`;

const THUMB_SIDE = 320;
const IN_VIEW_MS = 60; // a picture that is only scrolled past is never asked for
const asked = new Set<number>();

/** Give it the id as its key. */
export function Thumb({ id }: { id: number }) {
  const [state, setState] = useState(asked.has(id) ? "shown" : "waiting");
  useEffect(() => {
    if (state !== "waiting") return;
    const timer = setTimeout(() => (asked.add(id), setState("shown")), IN_VIEW_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <span class={`thumb ${state}`}>
      {state === "shown" && (
        <img
          src={pictureUrl(id, THUMB_SIDE)}
          alt=""
          draggable={false}
          decoding="async"
          onError={() => setState("missing")}
        />
      )}
    </span>
  );
}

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

/** What stands in for a reply that has not come. */
export const Waiting = ({ error }: Loaded<unknown>) =>
  error ? (
    <Empty title="This cannot be shown">
      <p role="alert">{error}</p>
    </Empty>
  ) : (
    <div class="empty" role="status" aria-label="Loading">
      <div class="spinner" />
    </div>
  );

export function Dialog({ title, children, kind = "" }: Titled & { kind?: string }) {
  const element = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    element.current?.showModal();
    (element.current?.querySelector("input") ?? element.current)?.focus();
  }, []);
  return (
    <dialog
      ref={element}
      class={kind}
      tabIndex={-1}
      aria-labelledby="dialog-title"
      onCancel={close}
      onMouseDown={(event) => event.target === element.current && close()}
    >
      <div>
        <header>
          <h2 id="dialog-title">{title}</h2>
          <IconButton name="close" title="Close (Esc)" onClick={close} />
        </header>
        {children}
      </div>
    </dialog>
  );
}
