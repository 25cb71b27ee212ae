import { colourOf } from "../state/overview";

/** A name wraps. Past `room` letters it gives up its middle, since names differ at their ends. */
export function Name({ label, room = 60 }: { label: string; room?: number }) {
  const letters = [...label];
  const half = Math.floor((room - 1) / 2);
  const kept =
    letters.length > room ? [...letters.slice(0, half), "…", ...letters.slice(-half)] : letters;
  const words = kept.join("").split(/(?<=[_/.])/);
  return (
    <span class={letters.length > 0.8 * room ? "name packed" : "name"} title={label}>
      {words.flatMap((word, n) => (n ? [<wbr key={n} />, word] : word))}
    </span>
  );
}

export const Dot = ({ label }: { label: string }) => (
  <i class="dot" style={{ background: colourOf(label) }} />
);
