/** Finds the definition of a parent's children, which the log does not repeat. */
import { engine } from "../api/engine";
import { hasMembers, parseExact } from "../json";
import { canonical, type GraphDocument, type NodeSpec } from "./document";
import { follow, outputReference } from "./expressions";
import type { Run } from "./model";
import type { RunNode } from "./node";

export interface Plan {
  /** `steps` are a loop's iterations or an agent's turns. An `unknown` graph cannot be read. */
  kind: "graph" | "items" | "steps" | "unknown";
  specOf(child: RunNode): NodeSpec | undefined;
  edges?: GraphDocument["edges"];
  maxParallel?: number;
}

export const UNKNOWN_PLAN: Plan = { kind: "unknown", specOf: () => undefined };

export async function planOf(run: Run, parent: RunNode): Promise<Plan> {
  if (!parent.parent) return graphPlan(run.document);
  const spec = (await planOf(run, parent.parent)).specOf(parent);
  if (spec?.for_each != null) {
    const { for_each, max_parallel, ...item } = spec;
    return { kind: "items", specOf: () => item, maxParallel: max_parallel };
  }
  if (spec?.until != null) {
    const { until, ...iteration } = spec;
    return { kind: "steps", specOf: () => iteration };
  }
  if (parent.type === "agent") return { kind: "steps", specOf: () => undefined };
  const source = hasMembers(spec?.params) && (await subGraph(parent, spec.params));
  return source ? graphPlan(await canonical(source)) : UNKNOWN_PLAN;
}

function graphPlan({ nodes = [], edges }: GraphDocument): Plan {
  const specs = new Map(nodes.map((spec) => [spec.id, spec]));
  return { kind: "graph", specOf: (child) => specs.get(child.name), edges };
}

function subGraph(parent: RunNode, { graph, template }: Record<string, unknown>) {
  if (typeof template === "string") return savedGraph(template);
  if (typeof graph !== "string" || !graph.includes("${{")) return graph;
  const reference = outputReference(graph);
  const author = parent.lineage
    .flatMap((ancestor) => ancestor.parent?.children ?? [])
    .findLast((node) => node.name === reference?.node);
  const output = author?.state.output?.text;
  return reference && output && follow(parseExact(output), reference.steps);
}

/** Which version a bare name meant is not recorded, and forks and deletions defeat any guess. */
async function savedGraph(reference: string) {
  const [name, version] = reference.split("@");
  if (!version) return undefined;
  return (await engine.getTemplate({ name, version: Number(version) })).template?.document;
}
