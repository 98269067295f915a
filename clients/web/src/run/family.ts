/** One parent's children, and who among them waits for whom. */
import { hasEnded } from "../status";
import type { Outcome } from "./document";
import { comparisonHolds, mentionedBy, mentionsIn } from "./expressions";
import type { RunNode } from "./node";
import type { Plan } from "./plan";

export interface Link {
  source: RunNode;
  target: RunNode;
  /** Absent if the target only waits for the source, as when it reads its output. */
  on?: Outcome;
  condition?: string;
}

/** `unrecorded`: the target ran, and the log does not say whether this edge let it. */
export type LinkState = "open" | "taken" | "untaken" | "unrecorded";

export class Family {
  private readonly incoming: Map<RunNode, Link[]>;
  private readonly outgoing: Map<RunNode, Link[]>;

  constructor(
    readonly nodes: readonly RunNode[],
    readonly plan: Plan,
    readonly links = plan.kind === "steps" ? stepLinks(nodes) : graphLinks(nodes, plan),
  ) {
    this.incoming = Map.groupBy(links, (link) => link.target);
    this.outgoing = Map.groupBy(links, (link) => link.source);
  }

  before(node: RunNode): RunNode[] {
    return [...new Set(this.incoming.get(node)?.map((link) => link.source))];
  }

  after(node: RunNode): RunNode[] {
    return [...new Set(this.outgoing.get(node)?.map((link) => link.target))];
  }

  stateOf(link: Link): LinkState {
    const { source, target, on, condition } = link;
    if (!hasEnded(source.status)) return "open";
    if (!on) return target.round.skip?.causeNode === source.id ? "untaken" : "taken";
    if (!this.endedAs(source, on)) return "untaken";
    if (!condition) return "taken";

    const spec = this.plan.specOf(target);
    const join = spec?.finally ? "always" : (spec?.join ?? "all");
    const ran = target.round.start !== undefined || target.status === "completed";
    if (ran && join === "all") return "taken";
    const { skip } = target.round;
    if (skip?.causeNode === source.id && skip.message.includes(condition)) return "untaken";
    const holds = comparisonHolds(condition, source.round.output?.text ?? "");
    if (holds !== undefined) return holds ? "taken" : "untaken";
    if (!ran) return target.status === "pending" ? "open" : "untaken";
    const rival = (other: Link) =>
      other !== link && other.on && this.endedAs(other.source, other.on);
    return join === "any" && !this.incoming.get(target)?.some(rival) ? "taken" : "unrecorded";
  }

  /** The chain that decided when the family ended: from the last node, back by what held each. */
  criticalPath(): Set<RunNode> {
    const endOf = ({ round }: RunNode) => round.end ?? (round.start ? Infinity : -1);
    const last = (nodes: readonly RunNode[]) =>
      nodes.reduce<RunNode | undefined>(
        (latest, node) => (endOf(node) >= (latest ? endOf(latest) : 0) ? node : latest),
        undefined,
      );
    const ran = (node: RunNode) => node.round.start !== undefined;
    const path = new Set<RunNode>();
    const ends = this.nodes.filter((node) => ran(node) && !this.after(node).some(ran));
    for (let node = last(ends); node && !path.has(node); node = last(this.before(node))) {
      path.add(node);
    }
    return new Set([...path].filter(ran));
  }

  private endedAs(source: RunNode, on: Outcome): boolean {
    const rejected = source.status === "failed" && source.round.error?.reason === "REJECTED";
    const outcome = rejected ? "rejected" : source.status;
    const excused = () =>
      (outcome === "failed" || outcome === "cancelled") &&
      !!this.plan.specOf(source)?.allow_failure &&
      !this.outgoing.get(source)?.some((link) => link.on === "failed");
    return outcome === on || (on === "completed" && excused());
  }
}

function graphLinks(nodes: readonly RunNode[], plan: Plan): Link[] {
  if (plan.kind !== "graph") return [];
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const edgesInto = Map.groupBy(plan.edges ?? [], (edge) => edge.target);
  return nodes.flatMap((target) => {
    const spec = plan.specOf(target);
    if (!spec) return [];
    const links: Link[] = [];
    const waitsFor = new Set([target.name]);
    const add = (name: string, on?: Outcome, condition?: string) => {
      const source = byName.get(name);
      if (source) links.push({ source, target, on, condition });
      waitsFor.add(name);
    };
    const edges = edgesInto.get(target.name) ?? [];
    for (const name of new Set([spec.depends_on ?? []].flat())) add(name, "completed");
    for (const edge of edges) add(edge.source, edge.on ?? "completed", edge.condition?.toString());
    for (const name of [...mentionedBy(spec), ...edges.flatMap((e) => mentionsIn(e.condition))]) {
      if (!waitsFor.has(name)) add(name);
    }
    return links;
  });
}

/** Each wave follows the one before, and an agent's tool call follows its approval. */
function stepLinks(nodes: readonly RunNode[]): Link[] {
  const links: Link[] = [];
  let previous: RunNode[] = [];
  for (const wave of Map.groupBy(nodes, (node) => node.wave).values()) {
    for (const target of wave) {
      const approval = wave.find((node) => node.name === `${target.name}-approval`);
      for (const source of approval ? [approval] : previous) links.push({ source, target });
    }
    previous = wave.filter((node) => !node.name.endsWith("-approval"));
  }
  return links;
}
