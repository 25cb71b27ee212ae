import { current, trouble } from "../state/overview";

export function Notices() {
  const { problem, edited } = current();
  const notices = [
    trouble.value?.message,
    problem,
    edited &&
      "assignments.csv was edited by hand. To use the edits, choose Publish, then Import CSV.",
  ];
  return notices.map(
    (text) =>
      text && (
        <p key={text} class="notice" role="alert">
          {text}
        </p>
      ),
  );
}
