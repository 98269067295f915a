/** The parts of a graph document that the page reads. The server has already checked it. */
import { engine, readStored } from "../api/engine";
import { parseExact } from "../json";

export type Outcome = "completed" | "failed" | "rejected";

export interface NodeSpec {
  id: string;
  type: string;
  label?: string;
  params?: unknown;
  depends_on?: string | string[];
  if?: unknown;
  join?: "all" | "any" | "always";
  finally?: boolean;
  allow_failure?: boolean;
  for_each?: unknown;
  max_parallel?: number;
  until?: unknown;
}

export interface GraphDocument {
  input?: unknown;
  budget?: unknown;
  nodes?: NodeSpec[];
  edges?: { source: string; target: string; condition?: string | boolean; on?: Outcome }[];
}

export async function readRun(runId: string, signal?: AbortSignal) {
  const reply = await engine.getRun({ runId, pageSize: 1, includeGraph: true }, { signal });
  const stored = reply.storedGraph;
  const text = stored ? await readStored(runId, stored.valueId, signal) : reply.graphJson;
  return { ...reply, document: parseExact(text) as GraphDocument };
}

type WrittenNode = NodeSpec & { node_type?: string; config?: unknown };
type WrittenNodes = WrittenNode[] | Record<string, WrittenNode>;

/** A sub-graph is stored as its author wrote it: an object or text, in any accepted spelling. */
export async function canonical(source: unknown): Promise<GraphDocument> {
  const written = (
    typeof source === "string" ? (await import("../yaml")).parse(source) : source
  ) as Omit<GraphDocument, "nodes"> & { nodes?: WrittenNodes; tasks?: WrittenNodes };
  const nodes = Object.entries(written.nodes ?? written.tasks ?? []).map(
    ([key, { node_type, config, ...node }]) => ({
      ...node,
      id: node.id ?? key,
      type: node.type ?? node_type,
      params: node.params ?? config,
    }),
  );
  return { ...written, nodes };
}
