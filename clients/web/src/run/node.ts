import type { HumanApprovalRequest, NodeProgress, NodeSkipped } from "../gen/dagwire/v1/events_pb";
import type { NodeStatusName } from "../status";

export interface Failure {
  reason: string;
  message: string;
}

/** JSON text, or where to fetch it from. */
export interface Value {
  text: string;
  stored?: { valueId: string; sizeBytes: bigint };
}

export interface Attempt {
  number: number;
  start: number;
  end?: number;
  workerId: string;
  error?: Failure;
}

/** What a retry wipes. */
interface NodeState {
  /** When its first attempt started, and when it settled. */
  start?: number;
  end?: number;
  endSequence?: number;
  /** When its timer ends, or its next attempt may start. */
  due?: number;
  queued?: string;
  progress?: NodeProgress;
  streams?: Map<string, { text: string; cut: boolean }>;
  question?: HumanApprovalRequest;
  output?: Value;
  metadata?: string;
  failedItems?: Value;
  supplied?: boolean;
  error?: Failure;
  skip?: NodeSkipped;
}

/** A node as the log has told of it so far. The run itself is the root, with an empty id. */
export class RunNode {
  status: NodeStatusName = "pending";
  state: NodeState = {};
  attempts: Attempt[] = [];
  /** With its children's. */
  usage = { inputTokens: 0, outputTokens: 0, cost: 0 };
  /** Replaced, never changed, so that what is derived from it can be kept until then. */
  children: readonly RunNode[] = [];
  /** Its id within its parent. */
  readonly name: string;

  constructor(
    readonly id: string,
    readonly type: string,
    readonly label = "",
    readonly parent?: RunNode,
    /** The same for siblings that were added together. */
    readonly wave = 0,
  ) {
    this.name = id.slice(id.lastIndexOf("/") + 1);
  }

  get title(): string {
    const numbered = this.parent?.id && /^\d+$/.test(this.name);
    return numbered ? `${this.parent?.title} #${this.name}` : this.label || this.name;
  }

  /** From the root down to itself. */
  get lineage(): RunNode[] {
    return [...(this.parent?.lineage ?? []), this];
  }

  /**
   * A parent or a timer is `waiting` to the engine, but to a reader its work is under way, unless
   * it is held up by children that wait themselves.
   */
  get shownStatus(): NodeStatusName {
    if (this.status !== "waiting" || this.state.question || this.state.error) return this.status;
    const children = countByStatus(this.children);
    return children.has("waiting") && !children.has("running") ? "waiting" : "running";
  }

  elapsed(now: number): number | undefined {
    const { start, end } = this.state;
    return start === undefined ? undefined : Math.max(0, (end ?? now) - start);
  }
}

export const parentId = (nodeId: string) => nodeId.slice(0, Math.max(0, nodeId.lastIndexOf("/")));

export function countByStatus(nodes: readonly RunNode[]): Map<NodeStatusName, number> {
  const counts = new Map<NodeStatusName, number>();
  for (const { shownStatus } of nodes) counts.set(shownStatus, (counts.get(shownStatus) ?? 0) + 1);
  return counts;
}

export function attemptStatus(node: RunNode, { end, error }: Attempt): NodeStatusName {
  if (!end) return node.shownStatus;
  if (!error) return "completed";
  return error.reason === "CANCELLED" ? "cancelled" : "failed";
}
