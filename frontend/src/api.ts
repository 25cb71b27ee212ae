// The server's replies (docs/review.md), and the one way to ask for them.

export interface Choice {
  label: string;
  confidence: number;
}

export interface Item extends Choice {
  id: number;
  path: string;
  x?: number;
  y?: number;
  width?: number;
  height?: number;
  source: "model" | "person";
  labelled: boolean;
  alternatives: Choice[];
  reason?: "cluster" | "unexplored" | "close call";
  suggested?: string;
}

export interface Class {
  label: string;
  cluster: number;
  status: "old" | "new";
  unnamed: boolean;
  size: number;
  decided: number;
  labelled: number;
  cover: number | null;
}

export interface Overview {
  title: string;
  run: string;
  step: number;
  undo: string | null;
  redo: string | null;
  published: boolean;
  edited: boolean;
  problem: string | null;
  pile: number;
  decided: number;
  estimate: { right: number; low: number; high: number; images: number; since: number } | null;
  mistakes: number;
  pairs: number;
  classes: Class[];
  candidates: { ids: number[]; decided: number }[];
}

export interface Change {
  summary: string;
  step: number;
  changed: number;
}

export interface Decision {
  id: number;
  label: string | null;
}

export class Refusal extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export async function request<T>(route: string, init?: RequestInit): Promise<T> {
  const reply = await fetch(`api/${route}`, init).catch(() => {
    throw new Refusal("The server does not answer. Is `newkind review` still running?", 0);
  });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({ error: "The server failed. Its log says why." }));
  throw new Refusal(body.error, reply.status);
}

export type Query = Record<string, string | number>;

export function get<T>(route: string, query: Query = {}): Promise<T> {
  const pairs = Object.entries(query).map(([key, value]) => [key, String(value)]);
  return request(`${route}?${new URLSearchParams(pairs)}`);
}

export function post<T = Change>(route: string, body: object = {}): Promise<T> {
  const headers = { "Content-Type": "application/json" };
  return request(route, { method: "POST", headers, body: JSON.stringify(body) });
}
