/** Runs and nodes as callers see them, and the reads that take more than one call. */

import { rpc } from "./connection.js";
import { watch } from "./events.js";
import * as pb from "./generated/dagwire/v1/engine.js";
import {
  type Error as Failure,
  NodeStatus as NodeStatusCode,
  RunStatus as RunStatusCode,
  type Usage,
} from "./generated/dagwire/v1/events.js";
import type { Json } from "./json.js";
import { type Plain, plain, type Reading } from "./values.js";

/** "unknown" comes only from a server that is newer than this client. */
type Word<Enum> = Lowercase<Exclude<keyof Enum & string, `UN${string}`>> | "unknown";

export type RunStatus = Word<typeof RunStatusCode>;
export type NodeStatus = Word<typeof NodeStatusCode>;

/** A run as it stood when the server answered. */
export interface Run<Output = Json> {
  id: string;
  status: RunStatus;
  /** Null until the run has completed. */
  output: Output | null;
  /** A secret in the output is shown as "***". */
  masked: boolean;
  error: Failure | undefined;
  /** The first node that failed the run. */
  failedNode: string | undefined;
  nodeCount: number;
}

export interface RunDetails<Output = Json> extends Run<Output> {
  name: string;
  labels: Record<string, string>;
  start: Date | undefined;
  end: Date | undefined;
  usage: Usage | undefined;
  /** Watch after this to see every later change. */
  lastSequence: number;
  /** By id. */
  nodes: Record<string, NodeState>;
}

export interface NodeState extends Omit<Plain<pb.NodeState>, "status"> {
  status: NodeStatus;
}

export function runStatus(status: RunStatusCode): RunStatus {
  return (RunStatusCode[status]?.toLowerCase() ?? "unknown") as RunStatus;
}

export async function runOf<Output>(
  response: Omit<pb.SubmitGraphResponse, "nodeIds">,
  reading: Reading,
): Promise<Run<Output>> {
  const { status, output, masked, error, failedNode, nodeCount } = await plain(response, reading);
  return {
    id: reading.runId,
    status: runStatus(status),
    output: output as Output,
    masked,
    error: error?.reason ? error : undefined,
    failedNode: failedNode || undefined,
    nodeCount,
  };
}

export async function nodesOf(
  states: pb.NodeState[],
  reading: Reading,
): Promise<Record<string, NodeState>> {
  const entries: [string, NodeState][] = [];
  for (const state of states) {
    const status = (NodeStatusCode[state.status]?.toLowerCase() ?? "unknown") as NodeStatus;
    const error = state.error?.reason ? state.error : undefined;
    entries.push([state.id, { ...(await plain(state, reading)), status, error }]);
  }
  return Object.fromEntries(entries);
}

export async function readDetails<Output>(reading: Reading): Promise<RunDetails<Output>> {
  const first = await readPages(reading);
  const { name, labels, start, end } = await plain(pb.RunSummary.create(first.run), reading);
  return {
    ...(await briefOf<Output>(first, reading)),
    name,
    labels,
    start,
    end,
    usage: first.usage,
    lastSequence: first.lastSequence,
    nodes: await nodesOf(first.nodes, reading),
  };
}

/** Events only say when to look again: after a resume or a retry, an earlier one is out of date. */
export async function awaitStandstill<Output>(reading: Reading): Promise<Run<Output>> {
  const { connection, runId, signal } = reading;
  for (;;) {
    const page = await connection.call(rpc.getRun, { runId, pageSize: 1 }, signal);
    if (page.run?.status !== RunStatusCode.RUNNING) return briefOf(page, reading);
    const pauses = { runId, afterSequence: page.lastSequence, kinds: ["workflow_paused"] };
    for await (const _pause of watch(connection, pauses, signal)) break;
  }
}

/** An extension's nodes were added at once, so any that had no room follow the first. */
export async function addedNodes(
  { nodes, nodeCount }: pb.ExtendGraphResponse,
  reading: Reading,
): Promise<pb.NodeState[]> {
  if (nodes.length === 0 || nodes.length === nodeCount) return nodes;
  const all = (await readPages(reading)).nodes;
  const start = all.findIndex(({ id }) => id === nodes[0]?.id);
  return all.slice(start, start + nodeCount);
}

/** The first page, with the nodes of all. */
async function readPages({ connection, runId, signal }: Reading): Promise<pb.GetRunResponse> {
  const pages = await connection.allPages(rpc.getRun, { runId }, signal);
  return { ...pages[0], nodes: pages.flatMap((page) => page.nodes) };
}

function briefOf<Output>(page: pb.GetRunResponse, reading: Reading): Promise<Run<Output>> {
  return runOf({ ...page, ...pb.RunSummary.create(page.run) }, reading);
}
