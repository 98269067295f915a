/** The edges that a run's log lists. */
import { readStored } from "../api/engine";
import type { WorkflowEvent } from "../gen/dagwire/v1/events_pb";

/** A member of an event's `edges_json`. */
export interface LoggedEdge {
  source: string;
  target: string;
  on?: "failed" | "rejected";
  condition?: string;
}

/** The edges that an event adds. Only a stored list is a promise, so other events never wait. */
export function edgesOf(
  { runId, kind }: WorkflowEvent,
  signal: AbortSignal,
): LoggedEdge[] | Promise<LoggedEdge[]> {
  if (kind.case !== "workflowStarted" && kind.case !== "graphExtended") return [];
  const { edgesJson, storedEdges } = kind.value;
  if (storedEdges) return readStored(runId, storedEdges.valueId, signal).then(JSON.parse);
  return JSON.parse(edgesJson || "[]");
}
