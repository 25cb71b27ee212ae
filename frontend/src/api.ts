// Calls to the server. Routes, queries, bodies and replies are typed by schema.ts, which build.js
// generates from the server's own models.

import type { components, paths } from "./schema";

export type Schemas = components["schemas"];
export type Item = Schemas["ItemDetails"];
export type Class = Schemas["ClassSummary"];
export type Overview = Schemas["Overview"];
export type Change = Schemas["StepOutcome"];

type Json<T> = { content: { "application/json": T } };
type Method = "get" | "post";
type Routes<M extends Method> = {
  [
    P in keyof paths as paths[P] extends Record<M, object>
      ? P extends `/api/${infer Name}`
        ? Name
        : never
      : never
  ]: paths[P][M];
};
type ReplyOf<Operation> = Operation extends { responses: { 200: Json<infer T> } } ? T : never;
type BodyOf<Operation> = Operation extends { requestBody?: Json<infer T> } ? T : never;

export type GetRoute = keyof Routes<"get">;
export type Reply<R extends GetRoute> = ReplyOf<Routes<"get">[R]>;
export type Query<R extends GetRoute> = Routes<"get">[R]["parameters"]["query"];

export class Refusal extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

async function request<T>(address: string, init?: RequestInit): Promise<T> {
  const reply = await fetch(`api/${address}`, init).catch(() => {
    throw new Refusal("The server does not answer. Is `newkind review` still running?", 0);
  });
  if (reply.ok) return reply.json();
  const body = await reply.json().catch(() => ({ error: "The server failed. Its log says why." }));
  throw new Refusal(body.error, reply.status);
}

function encode(query: object = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value ?? []].flat().map((each) => [key, String(each)]),
  );
  return new URLSearchParams(pairs);
}

export function get<R extends GetRoute>(route: R, query?: Query<R>): Promise<Reply<R>> {
  return request(`${route}?${encode(query)}`);
}

export function post<R extends keyof Routes<"post">>(
  route: R,
  body: BodyOf<Routes<"post">[R]>,
): Promise<ReplyOf<Routes<"post">[R]>> {
  const headers = { "Content-Type": "application/json" };
  return request(route, { method: "POST", headers, body: JSON.stringify(body) });
}

export function upload<R extends "import" | "import/preview">(
  route: R,
  file: Blob,
  query?: Routes<"post">[R]["parameters"]["query"],
): Promise<ReplyOf<Routes<"post">[R]>> {
  return request(`${route}?${encode(query)}`, { method: "POST", body: file });
}

/** The server answers with a cookie, which the requests for pictures can carry too. */
export async function openSession(token: string) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  await request("session", { method: "POST", headers });
}
