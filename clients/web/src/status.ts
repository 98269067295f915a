import { NodeStatus, RunStatus } from "./gen/dagwire/v1/events_pb";

export const NODE_STATUSES = [
  "completed",
  "failed",
  "cancelled",
  "skipped",
  "running",
  "waiting",
  "pending",
] as const;

export const RUN_STATUSES = {
  running: RunStatus.RUNNING,
  waiting: RunStatus.WAITING,
  paused: RunStatus.PAUSED,
  completed: RunStatus.COMPLETED,
  failed: RunStatus.FAILED,
  cancelled: RunStatus.CANCELLED,
};

export type NodeStatusName = (typeof NODE_STATUSES)[number];
export type RunStatusName = keyof typeof RUN_STATUSES;
export type Status = NodeStatusName | RunStatusName;

export const runStatusName = (status: RunStatus) =>
  RunStatus[status].toLowerCase() as RunStatusName;

export const nodeStatusName = (status: NodeStatus) =>
  NodeStatus[status].toLowerCase() as NodeStatusName;

const ENDINGS = new Set<Status>(["completed", "failed", "cancelled", "skipped"]);
export const hasEnded = (status: Status) => ENDINGS.has(status);
