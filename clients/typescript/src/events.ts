/** A watch: a cursor over the server's log that keeps its place across connections. */

import { type Connection, rpc } from "./connection.js";
import { WatchEventsRequest } from "./generated/dagwire/v1/engine.js";
import type { WorkflowEvent } from "./generated/dagwire/v1/events.js";
import { dateOf, type Plain, plain } from "./values.js";

type Payload = NonNullable<WorkflowEvent["kind"]>;

type SnakeCase<Name> = Name extends `${infer First}${infer Rest}`
  ? `${First extends Lowercase<First> ? First : `_${Lowercase<First>}`}${SnakeCase<Rest>}`
  : "";

type Flattened<Each> = Each extends Payload
  ? { kind: SnakeCase<Each["$case"]> } & Plain<Each["value"]>
  : never;

/** One fact about a run. Checking `kind` narrows it to that kind's fields. */
export type RunEvent = {
  runId: string;
  /** 1, 2, 3... within the run. */
  sequence: number;
  time: Date;
  /** Empty in an event about the whole run. */
  nodeId: string;
  /** From 1; 0 if the node never started. */
  attempt: number;
} & (Flattened<Payload> | { kind: "unknown" });

/** Such as "node_started"; "unknown" if the server is newer than this client. */
export type EventKind = RunEvent["kind"];

export async function* watch(
  connection: Connection,
  fields: Partial<WatchEventsRequest>,
  signal?: AbortSignal,
): AsyncGenerator<RunEvent> {
  const request = WatchEventsRequest.create(fields);
  for await (const response of connection.stream(rpc.watchEvents, () => request, signal)) {
    for (const { runId, sequence, timeUnixMicros, nodeId, attempt, kind } of response.events) {
      signal?.throwIfAborted();
      yield {
        runId,
        sequence,
        time: dateOf(timeUnixMicros),
        nodeId,
        attempt,
        kind: kind?.$case.replace(/[A-Z]/g, "_$&").toLowerCase() ?? "unknown",
        ...(await plain(kind?.value ?? {}, { connection, runId, signal })),
      } as RunEvent;
    }
    if (response.resumeToken) {
      request.resumeToken = response.resumeToken;
      request.fromStart = false;
    } else {
      request.afterSequence = response.events.at(-1)?.sequence ?? request.afterSequence;
    }
  }
}
