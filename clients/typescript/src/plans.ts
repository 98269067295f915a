/** Calls that hand the server a graph. Only the server reads documents. */

import { type Connection, rpc } from "./connection.js";
import { InvalidGraphError } from "./errors.js";
import type { Fault, LayerNode, ValidateGraphRequest } from "./generated/dagwire/v1/engine.js";
import { stringifyJson } from "./json.js";
import { type Run, runOf } from "./runs.js";

/** A document as an object, or as JSON or YAML text. Its fields are spelt as in a file. */
export type Graph = string | { nodes?: readonly GraphNode[]; [field: string]: unknown };

export interface GraphNode {
  id: string;
  type: string;
  params?: unknown;
  depends_on?: string | readonly string[];
  [field: string]: unknown;
}

export interface SavedGraph {
  template: string;
  /** By default, the latest. */
  version?: number;
}

export type Plan = Graph | SavedGraph;

export interface CallOptions {
  /** Ends the call, which throws the signal's reason. A run that it has started goes on. */
  signal?: AbortSignal;
}

export interface PlanOptions extends CallOptions {
  /** Overrides the graph's `input`, key by key. */
  input?: object;
}

export interface SubmitOptions extends PlanOptions {
  /** The same id gives the same run. */
  requestId?: string;
}

/** Every fault of a graph, or, if it has none, its nodes by depth. */
export interface Validation {
  valid: boolean;
  faults: Fault[];
  layers: LayerNode[][];
}

export async function submit<Output>(
  connection: Connection,
  plan: Plan,
  { input, requestId, signal }: SubmitOptions,
  wait: boolean,
): Promise<Run<Output>> {
  const request = { ...planFields(plan, input), requestId, wait };
  try {
    const response = await connection.call(rpc.submitGraph, request, signal);
    return await runOf(response, { connection, runId: response.runId, signal });
  } catch (error) {
    if (!(error instanceof InvalidGraphError) || error.faults.length >= error.faultCount)
      throw error;
    // Validation only misses absent input if it is told that there is none.
    const { faults } = await validate(connection, plan, { input: input ?? {}, signal });
    throw faults[0] ? new InvalidGraphError([faults[0], ...faults.slice(1)]) : error;
  }
}

export async function validate(
  connection: Connection,
  plan: Plan,
  { input, signal }: PlanOptions,
): Promise<Validation> {
  const pages = await connection.allPages(rpc.validateGraph, planFields(plan, input), signal);
  const layers: LayerNode[][] = [];
  for (const { index, nodes } of pages.flatMap((page) => page.layers)) {
    layers[index] = (layers[index] ?? []).concat(nodes);
  }
  return { valid: pages[0].valid, faults: pages.flatMap((page) => page.faults), layers };
}

export function documentOf(graph: Graph) {
  const value = typeof graph === "string" ? graph : stringifyJson(graph);
  return { $case: "document", value } as const;
}

function planFields(plan: Plan, input?: object): Omit<ValidateGraphRequest, "pageToken"> {
  const inputJson = input ? stringifyJson(input) : "";
  if (!isTemplate(plan)) return { source: documentOf(plan), inputJson };
  const value = { name: plan.template, version: plan.version ?? 0 };
  return { source: { $case: "template", value }, inputJson };
}

function isTemplate(plan: Plan): plan is SavedGraph {
  return typeof plan === "object" && "template" in plan;
}
