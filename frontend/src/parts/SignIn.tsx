import { useState } from "preact/hooks";
import { openSession, type Refusal } from "../api";
import { refresh } from "../state/overview";
import { Brand } from "./TopBar";

export function SignIn() {
  const [error, setError] = useState("");
  function submit(event: SubmitEvent) {
    event.preventDefault();
    const token = new FormData(event.currentTarget as HTMLFormElement).get("token") as string;
    openSession(token).then(refresh, ({ status, message }: Refusal) =>
      setError(status === 401 ? "That is not the token." : message),
    );
  }
  return (
    <form class="empty" onSubmit={submit}>
      <Brand />
      <p>
        Open the link that <code>newkind review</code> printed, or enter its token.
      </p>
      <div class="row">
        <input
          name="token"
          type="password"
          aria-label="Token"
          autofocus
          onInput={() => setError("")}
        />
        <button class="primary">Open</button>
      </div>
      <p role="alert">{error}</p>
    </form>
  );
}
