/** A run's graph document, as the server has normalised it. */
import { engine, readStored } from "../api/engine";
import { parseExact } from "../json";

export interface NodeSpec {
  id: string;
  type: string;
  label?: string;
  params?: unknown;
  depends_on?: unknown;
}

export interface GraphDocument {
  input?: unknown;
  budget?: unknown;
  nodes?: NodeSpec[];
}

export async function readRun(runId: string, signal?: AbortSignal) {
  const reply = await engine.getRun({ runId, pageSize: 1, includeGraph: true }, { signal });
  const stored = reply.storedGraph;
  const text = stored ? await readStored(runId, stored.valueId, signal) : reply.graphJson;
  return { ...reply, document: parseExact(text) as GraphDocument };
}
