import type { ComponentChildren } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { closeDialog, Depth, dialogs, openDialog } from "../state/dialogs";
import { Button, IconButton } from "./controls";
import { Messages } from "./Messages";

export const Dialogs = () =>
  dialogs.value.map((dialog, n) => (
    <Depth.Provider key={n} value={n + 1}>
      {dialog}
    </Depth.Provider>
  ));

interface Props {
  title: string;
  kind?: string;
  children?: ComponentChildren;
}

export function Dialog({ title, children, kind = "" }: Props) {
  const element = useRef<HTMLDialogElement>(null);
  const isOnTop = useContext(Depth) === dialogs.value.length;
  useLayoutEffect(() => {
    const dialog = element.current as HTMLDialogElement;
    if (!dialog.open) dialog.showModal();
    if (isOnTop) (dialog.querySelector<HTMLElement>("input[type=text]") ?? dialog).focus();
  }, [isOnTop, title]);

  function cancel(event: Event) {
    if (event.target !== element.current) return; // a file chooser's cancel bubbles up too
    event.preventDefault();
    closeDialog();
  }

  return (
    <dialog
      ref={element}
      class={kind}
      tabIndex={-1}
      aria-label={title}
      onCancel={cancel}
      onMouseDown={(event) => event.target === element.current && closeDialog()}
    >
      <div>
        <header>
          <h2>{title}</h2>
          <IconButton name="close" title="Close (Esc)" onClick={closeDialog} />
        </header>
        {children}
      </div>
      <Messages />
    </dialog>
  );
}

interface Question {
  title: string;
  text: ComponentChildren;
  yes: string;
  onYes: () => unknown;
}

/** Enter does not answer it, since the key may still be down from the dialog before. */
export function ask({ title, text, yes, onYes }: Question) {
  function agree() {
    closeDialog();
    onYes();
  }
  openDialog(
    <Dialog key="question" title={title}>
      <p>{text}</p>
      <div class="row end">
        <Button onClick={closeDialog}>Cancel</Button>
        <Button primary onClick={agree}>
          {yes}
        </Button>
      </div>
    </Dialog>,
  );
}
