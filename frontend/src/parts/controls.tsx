import type { ComponentChildren } from "preact";
import { Icon, type IconName } from "./Icon";

interface ButtonProps {
  children: ComponentChildren;
  onClick: () => unknown;
  keys?: string;
  primary?: boolean;
  disabled?: boolean;
  title?: string;
}

export const Button = ({ children, keys, primary, ...rest }: ButtonProps) => (
  <button type="button" class={primary ? "primary" : ""} {...rest}>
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
  <button type="button" class={`plain icon-${name}`} title={title} aria-label={title} {...rest}>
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

/** Suggested names. One is only ever applied by a click on it. */
export const Chips = ({ names, onPick }: { names: string[]; onPick: (name: string) => void }) =>
  names.length > 0 && (
    <div class="row chips" role="group" aria-label="Suggested names">
      {names.map((name) => (
        <button type="button" key={name} onClick={() => onPick(name)}>
          {name}
        </button>
      ))}
    </div>
  );
