import {
  type EdgeState,
  Expansion,
  type HumanApprovalRequest,
  type NodeProgress,
  type NodeSkipped,
  type Wait,
} from "../gen/dagwire/v1/events_pb";
import type { NodeStatusName } from "../status";
import type { LoggedEdge } from "./edges";

export interface Failure {
  /** A cancel has none. */
  reason?: string;
  message: string;
}

/** JSON text, or where to fetch it from. */
export interface Value {
  text: string;
  stored?: { valueId: string; sizeBytes: bigint };
  /** The server may have replaced a secret in it. */
  masked?: boolean;
}

/** What the timeline draws of an attempt. GetNode has the rest. */
export interface AttemptSpan {
  number: number;
  start: number;
  end?: number;
  /** How it ended. Until then, it has its node's status. */
  status?: NodeStatusName;
}

/** A retry of the run clears all of this. */
interface NodeState {
  /** When its first attempt started. */
  start?: number;
  end?: number;
  endSequence?: number;
  queued?: string;
  progress?: NodeProgress;
  streams?: Map<string, { text: string; cut: boolean }>;
  question?: HumanApprovalRequest;
  output?: Value;
  metadata?: Value;
  failedItems?: Value;
  supplied?: boolean;
  error?: Failure;
  skip?: NodeSkipped;
}

/** A node as of the latest event. The run itself is the root, with an empty id. */
export class RunNode {
  status: NodeStatusName = "pending";
  wait?: Wait;
  state: NodeState = {};
  attempts: AttemptSpan[] = [];
  /** This includes what its children have spent. */
  usage = { inputTokens: 0, outputTokens: 0, cost: 0 };
  /** The edges into it, in the log's order. */
  incoming: readonly LoggedEdge[] = [];
  /** What became of each of `incoming`. It is empty until the node's turn has come. */
  edgeStates: readonly EdgeState[] = [];
  /** The list is replaced and never changed, so it can be the key of a memo. */
  children: readonly RunNode[] = [];
  expansion = Expansion.UNSPECIFIED;
  /** How many children may be under way at once; 0 is all. */
  maxParallel = 0;
  /** Its id within its parent. */
  readonly name: string;

  constructor(
    readonly id: string,
    readonly type: string,
    readonly label = "",
    readonly parent?: RunNode,
  ) {
    this.name = parent?.id ? id.slice(parent.id.length + 1) : id;
  }

  get title(): string {
    const expansion = this.parent?.expansion;
    const numbered = expansion === Expansion.ITEMS || expansion === Expansion.ITERATIONS;
    return numbered ? `${this.parent?.title} #${this.name}` : this.label || this.name;
  }

  /** The nodes from the root down to this one. */
  get lineage(): RunNode[] {
    return [...(this.parent?.lineage ?? []), this];
  }

  elapsed(now: number): number | undefined {
    const { start, end } = this.state;
    return start === undefined ? undefined : Math.max(0, (end ?? now) - start);
  }
}

export function countByStatus(nodes: readonly RunNode[]): Map<NodeStatusName, number> {
  const counts = new Map<NodeStatusName, number>();
  for (const { status } of nodes) counts.set(status, (counts.get(status) ?? 0) + 1);
  return counts;
}
