// A publish goes on when its dialog is closed, so its outcome is kept here.

import { signal } from "@preact/signals";
import { post, type Schemas } from "../api";
import { fail, toast } from "./messages";
import { enqueue } from "./queue";

export const publishing = signal(false);

/** Resolves to null if it failed. The person is told either way. */
export async function publish(body: Schemas["PublishOptions"]) {
  publishing.value = true;
  try {
    const published = await enqueue(() => post("publish", body));
    toast.value = { text: `Published. The model is now ${published.model}.` };
    return published;
  } catch (error) {
    fail(`Not published. ${(error as Error).message}`);
    return null;
  } finally {
    publishing.value = false;
  }
}
