import { type ComponentType, render } from "preact";
import { useEffect } from "preact/hooks";
import { openSession } from "./api";
import { Dialogs } from "./parts/Dialog";
import { Waiting } from "./parts/layout";
import { Messages } from "./parts/Messages";
import { Notices } from "./parts/Notices";
import { Carried, Sidebar } from "./parts/Sidebar";
import { SignIn } from "./parts/SignIn";
import { TopBar } from "./parts/TopBar";
import { overview, refresh, trouble } from "./state/overview";
import { unfinished } from "./state/queue";
import { replace, route } from "./state/route";
import "./styles/index.css";
import { All, Like } from "./views/Browse";
import { Candidates } from "./views/Candidates";
import { Grow } from "./views/Grow";
import { History } from "./views/History";
import { MapView } from "./views/MapView";
import { OneClass } from "./views/OneClass";
import { Mistakes, Queue, SpotCheck } from "./views/Pages";
import { Pairs } from "./views/Pairs";
import { Search } from "./views/Search";

const POLL_MS = 2500; // how soon another tab's steps show

const VIEWS = new Map<string, ComponentType<{ subject: string }>>([
  ["candidates", Candidates],
  ["sample", SpotCheck],
  ["pairs", Pairs],
  ["mistakes", Mistakes],
  ["map", MapView],
  ["all", All],
  ["history", History],
  ["search", Search],
  ["class", OneClass],
  ["like", Like],
  ["grow", Grow],
]);

function App() {
  const title = overview.value?.title;
  useEffect(() => {
    if (title) document.title = `${title} · newkind review`;
  }, [title]);
  if (trouble.value?.status === 401) return <SignIn />;
  if (!overview.value) return <Waiting error={trouble.value?.message} />;
  const { view, subject, visit } = route.value;
  const View = VIEWS.get(view) ?? Queue;
  return (
    <div class="shell">
      <TopBar />
      <Sidebar />
      <main>
        <Notices />
        <View key={`${view}/${visit}`} subject={subject} />
        <Messages />
      </main>
      <Carried />
      <Dialogs />
    </div>
  );
}

/** The printed link ends in `#token=...`. The token is taken out of the address at once. */
async function signInFromLink() {
  const { view, subject, options } = route.value;
  if (view !== "token") return;
  replace(`#${new URLSearchParams(options)}`);
  await openSession(subject).catch(() => undefined); // the page then asks for it
  await refresh();
}

async function keepInStep() {
  await signInFromLink();
  addEventListener("popstate", signInFromLink);
  const catchUp = () => unfinished.value === 0 && refresh();
  addEventListener("focus", catchUp);
  for (;;) {
    if (!document.hidden || !overview.value) await catchUp();
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}

keepInStep();
render(<App />, document.getElementById("app") as HTMLElement);
