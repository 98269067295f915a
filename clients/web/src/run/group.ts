/** One parent's children, and who among them waits for whom. */
import { hasEnded } from "../status";
import type { Outcome } from "./document";
import { mentionedBy, mentionsIn } from "./expressions";
import type { RunNode } from "./node";
import type { Plan } from "./plan";

export interface Edge {
  source: RunNode;
  target: RunNode;
  /** Absent if the target only waits for the source, as when it reads its output. */
  on?: Outcome;
  condition?: string;
}

/** `unrecorded`: the log does not say whether the edge's condition held. */
export type EdgeStateName = "open" | "taken" | "untaken" | "unrecorded";

export class ChildGroup {
  private readonly incoming: Map<RunNode, Edge[]>;
  private readonly outgoing: Map<RunNode, Edge[]>;

  constructor(
    readonly nodes: readonly RunNode[],
    readonly plan: Plan,
    readonly edges = plan.kind === "steps" ? stepEdges(nodes) : graphEdges(nodes, plan),
  ) {
    this.incoming = Map.groupBy(edges, (edge) => edge.target);
    this.outgoing = Map.groupBy(edges, (edge) => edge.source);
  }

  before(node: RunNode): RunNode[] {
    return [...new Set(this.incoming.get(node)?.map((edge) => edge.source))];
  }

  after(node: RunNode): RunNode[] {
    return [...new Set(this.outgoing.get(node)?.map((edge) => edge.target))];
  }

  stateOf(edge: Edge): EdgeStateName {
    const { source, target, on, condition } = edge;
    if (!hasEnded(source.status)) return "open";
    if (!on) return target.state.skip?.causeNode === source.id ? "untaken" : "taken";
    if (!this.endedAs(source, on)) return "untaken";
    return condition ? this.stateOfCondition(edge, condition) : "taken";
  }

  /** The chain that decided when the group ended: from the last node, back by what held each. */
  criticalPath(): Set<RunNode> {
    const path = new Set<RunNode>();
    let node = lastToEnd(this.nodes);
    while (node && !path.has(node)) {
      path.add(node);
      node = lastToEnd(this.awaitedBy(node));
    }
    return path;
  }

  /** A node that did not run took no time, so it stands for those that it waited for itself. */
  private awaitedBy(node: RunNode): RunNode[] {
    const awaited = new Set(this.before(node));
    for (const each of awaited) {
      if (!ran(each)) for (const earlier of this.before(each)) awaited.add(earlier);
    }
    return [...awaited];
  }

  /** The log has no verdicts, only what became of the target. */
  private stateOfCondition(edge: Edge, condition: string): EdgeStateName {
    const { target } = edge;
    const { skip, queued } = target.state;
    if (skip?.causeNode) {
      const named =
        skip.causeNode === edge.source.id &&
        `${skip.message};`.includes(` is false: ${condition.trim()};`);
      const none = skip.message.startsWith("no incoming edge was taken");
      return named || none ? "untaken" : "unrecorded";
    }
    // A node's own `if` skips it only once its edges have let it in.
    if (!(ran(target) || queued || skip)) {
      const early = this.before(target).some(({ status }) => !hasEnded(status));
      return early && target.status === "pending" ? "open" : "unrecorded";
    }
    const spec = this.plan.specOf(target);
    const join = spec?.finally ? "always" : (spec?.join ?? "all");
    const rival = (other: Edge) =>
      other !== edge && other.on && this.endedAs(other.source, other.on);
    const needed = join === "all" || (join === "any" && !this.incoming.get(target)?.some(rival));
    return needed ? "taken" : "unrecorded";
  }

  private endedAs(source: RunNode, on: Outcome): boolean {
    const rejected = source.status === "failed" && source.state.error?.reason === "REJECTED";
    const outcome = rejected ? "rejected" : source.status;
    const excused = () =>
      (outcome === "failed" || outcome === "cancelled") &&
      !!this.plan.specOf(source)?.allow_failure &&
      !this.outgoing.get(source)?.some((edge) => edge.on === "failed");
    return outcome === on || (on === "completed" && excused());
  }
}

const ran = (node: RunNode) => node.state.start !== undefined;

/** Of those that ran. By the log's order, since events that are stored together share a time. */
function lastToEnd(nodes: readonly RunNode[]): RunNode | undefined {
  const endOf = ({ state }: RunNode) => state.endSequence ?? Infinity;
  return nodes
    .filter(ran)
    .reduce<RunNode | undefined>(
      (latest, node) => (latest && endOf(latest) > endOf(node) ? latest : node),
      undefined,
    );
}

function graphEdges(nodes: readonly RunNode[], plan: Plan): Edge[] {
  if (plan.kind !== "graph") return [];
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const edgesInto = Map.groupBy(plan.edges ?? [], (edge) => edge.target);
  return nodes.flatMap((target) => {
    const spec = plan.specOf(target);
    if (!spec) return [];
    const edges: Edge[] = [];
    const waitsFor = new Set([target.name]);
    const add = (name: string, on?: Outcome, condition?: string) => {
      const source = byName.get(name);
      if (source) edges.push({ source, target, on, condition });
      waitsFor.add(name);
    };
    const declared = edgesInto.get(target.name) ?? [];
    for (const name of new Set([spec.depends_on ?? []].flat())) add(name, "completed");
    for (const edge of declared)
      add(edge.source, edge.on ?? "completed", edge.condition?.toString());
    for (const name of [
      ...mentionedBy(spec),
      ...declared.flatMap((e) => mentionsIn(e.condition)),
    ]) {
      if (!waitsFor.has(name)) add(name);
    }
    return edges;
  });
}

/** Each wave follows the one before, and an agent's tool call follows its approval. */
function stepEdges(nodes: readonly RunNode[]): Edge[] {
  const edges: Edge[] = [];
  let previous: RunNode[] = [];
  for (const wave of Map.groupBy(nodes, (node) => node.wave).values()) {
    for (const target of wave) {
      const approval = wave.find((node) => node.name === `${target.name}-approval`);
      for (const source of approval ? [approval] : previous) edges.push({ source, target });
    }
    previous = wave.filter((node) => !node.name.endsWith("-approval"));
  }
  return edges;
}
