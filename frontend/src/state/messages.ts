import { signal } from "@preact/signals";
import type { Schemas } from "../api";

/** What the last action did. With a `step`, it offers to undo that step. */
export const toast = signal<{ text: string; step?: number } | null>(null);

/** Failures stay until they are dismissed, so that a later success cannot hide one. */
export const failures = signal<string[]>([]);

/** Whether a new class is all of the cluster that its images came from. */
export const namingQuestion = signal<Schemas["NamingQuestion"] | null>(null);

export function fail(text: string) {
  toast.value = null;
  if (!failures.value.includes(text)) failures.value = [...failures.value, text];
}

export function dismissFailure(text: string) {
  failures.value = failures.value.filter((each) => each !== text);
}
