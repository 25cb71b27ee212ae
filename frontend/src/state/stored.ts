// What a tab keeps over a reload. Decisions are never kept here: the server has them.

import { current } from "./overview";

const keyOf = (name: string) => `${current().run}/${name}`;

export function load<T>(storage: Storage, name: string): T | null {
  return JSON.parse(storage.getItem(keyOf(name)) ?? "null");
}

export function save(storage: Storage, name: string, value: unknown) {
  if (value === null) storage.removeItem(keyOf(name));
  else storage.setItem(keyOf(name), JSON.stringify(value));
}
