/** One parent's children, and the edges between them. */
import { EdgeState } from "../gen/dagwire/v1/events_pb";
import type { LoggedEdge } from "./edges";
import type { RunNode } from "./node";

export interface Edge extends Pick<LoggedEdge, "on" | "condition"> {
  source: RunNode;
  target: RunNode;
  /** Its position among the edges into its target. */
  index: number;
}

export const stateOf = ({ target, index }: Edge): EdgeState =>
  target.edgeStates[index] ?? EdgeState.UNSPECIFIED;

export class ChildGroup {
  readonly edges: Edge[] = [];
  private readonly incoming: Map<RunNode, Edge[]>;
  private readonly outgoing: Map<RunNode, Edge[]>;

  constructor(readonly nodes: readonly RunNode[]) {
    const byId = new Map(nodes.map((node) => [node.id, node]));
    for (const target of nodes) {
      for (const [index, { source: id, on, condition }] of target.incoming.entries()) {
        // A large extension comes in several events, so the source may not have arrived yet.
        const source = byId.get(id);
        if (source) this.edges.push({ source, target, index, on, condition });
      }
    }
    this.incoming = Map.groupBy(this.edges, (edge) => edge.target);
    this.outgoing = Map.groupBy(this.edges, (edge) => edge.source);
  }

  before(node: RunNode): RunNode[] {
    return [...new Set(this.incoming.get(node)?.map((edge) => edge.source))];
  }

  after(node: RunNode): RunNode[] {
    return [...new Set(this.outgoing.get(node)?.map((edge) => edge.target))];
  }

  /** The path starts at the node that ended last, and follows each node's latest dependency. */
  criticalPath(): Set<RunNode> {
    const path = new Set<RunNode>();
    let node = lastToEnd(this.nodes);
    while (node && !path.has(node)) {
      path.add(node);
      node = lastToEnd(this.awaitedBy(node));
    }
    return path;
  }

  /** A dependency that did not run took no time, so its own dependencies count too. */
  private awaitedBy(node: RunNode): RunNode[] {
    const awaited = new Set(this.before(node));
    for (const each of awaited) {
      if (!ran(each)) for (const earlier of this.before(each)) awaited.add(earlier);
    }
    return [...awaited];
  }
}

const ran = (node: RunNode) => node.state.start !== undefined;

/** Events that are stored together share a time, so this compares their sequence numbers. */
function lastToEnd(nodes: readonly RunNode[]): RunNode | undefined {
  const endOf = ({ state }: RunNode) => state.endSequence ?? Infinity;
  return nodes
    .filter(ran)
    .reduce<RunNode | undefined>(
      (latest, node) => (latest && endOf(latest) > endOf(node) ? latest : node),
      undefined,
    );
}
