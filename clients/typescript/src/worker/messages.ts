/** What the handlers' thread and the stream's thread say to each other. */

import type { Endpoint } from "../endpoint.js";
import type {
  AttemptId,
  Hello,
  Result,
  Update,
  WorkResponse,
} from "../generated/dagwire/v1/worker.js";
import type { Refusal } from "../status.js";

export interface Setup {
  endpoint: Endpoint;
  hello: Omit<Hello, "connection" | "held">;
  health: string | undefined;
}

export type ToStream =
  | { kind: "update"; update: Update }
  | { kind: "result"; result: Result }
  | { kind: "drain" | "leave" };

export type FromStream =
  | { kind: "work"; response: Omit<WorkResponse, "acknowledgements"> }
  | { kind: "outage" | "refused"; refusal: Refusal }
  | { kind: "ended"; unacknowledged: number };

export function keyOf(id: AttemptId | undefined): string {
  return `${id?.sequence} ${id?.attempt} ${id?.runId} ${id?.nodeId}`;
}
