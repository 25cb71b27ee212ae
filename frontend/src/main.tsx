import { type ComponentType, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Waiting } from "./parts/basics";
import { Sidebar } from "./parts/Sidebar";
import { Brand, TopBar } from "./parts/TopBar";
import { current, dialog, overview, route, signIn, start, toast, trouble, undo } from "./store";
import "./style.css";
import { All, Candidate, Like, OneClass } from "./views/Browse";
import { Grow } from "./views/Grow";
import { MapView } from "./views/MapView";
import { Mistakes, Queue, SpotCheck } from "./views/Pages";
import { Pairs } from "./views/Pairs";

const TOAST_MS = 6000;
const VIEWS = new Map<string, ComponentType<{ subject: string }>>([
  ["sample", SpotCheck],
  ["pairs", Pairs],
  ["mistakes", Mistakes],
  ["map", MapView],
  ["all", All],
  ["class", OneClass],
  ["candidate", Candidate],
  ["like", Like],
  ["grow", Grow],
]);

function SignIn() {
  const [refused, setRefused] = useState(false);
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const token = new FormData(event.currentTarget as HTMLFormElement).get("token") as string;
    signIn(token).catch(() => setRefused(true));
  }
  return (
    <form class="empty" onSubmit={submit}>
      <Brand />
      <p>This review needs the token that it was started with.</p>
      <div class="row">
        <input
          name="token"
          type="password"
          aria-label="Token"
          autofocus
          onInput={() => setRefused(false)}
        />
        <button class="primary">Open</button>
      </div>
      <p role="alert">{refused && "That is not the token."}</p>
    </form>
  );
}

function Toast() {
  const shown = toast.value;
  useEffect(() => {
    const timer = setTimeout(
      () => (toast.value = null),
      TOAST_MS * (shown?.kind === "error" ? 2 : 1),
    );
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div role="status">
      {shown && (
        <div class={`toast ${shown.kind}`}>
          <span>{shown.text}</span>
          {shown.kind === "done" && <button onClick={undo}>Undo</button>}
        </div>
      )}
    </div>
  );
}

function Notices() {
  const { problem, edited } = current();
  const notices = [
    trouble.value && `${trouble.value.message} All that you decided so far is saved.`,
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

function App() {
  const title = overview.value?.title;
  useEffect(() => void (title && (document.title = `${title} · newkind review`)), [title]);
  if (trouble.value?.status === 401) return <SignIn />;
  if (!overview.value) return <Waiting error={trouble.value?.message} />;
  const { view, subject } = route.value;
  const View = VIEWS.get(view) ?? Queue;
  return (
    <div class="shell">
      <TopBar />
      <Sidebar />
      <main>
        <Notices />
        <View key={`${view}=${subject}`} subject={subject} />
        <Toast />
      </main>
      {dialog.value}
    </div>
  );
}

start();
render(<App />, document.getElementById("app") as HTMLElement);
