// The open dialogs. The last one is on top, and has the keyboard.

import { computed, effect, signal } from "@preact/signals";
import { type ComponentChild, createContext } from "preact";
import { route } from "./route";

export const dialogs = signal<ComponentChild[]>([]);

/** 0 for the page itself, 1 inside the first dialog, and so on. */
export const Depth = createContext(0);

export function openDialog(dialog: ComponentChild) {
  dialogs.value = [...dialogs.value, dialog];
}

export function closeDialog() {
  dialogs.value = dialogs.value.slice(0, -1);
}

const visit = computed(() => route.value.visit);
effect(() => {
  if (visit.value) dialogs.value = [];
});
