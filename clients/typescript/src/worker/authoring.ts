/** Write a node type: a function, the context that it is given, and the error that it can throw. */

import type { FileRef, FileSource, SaveOptions } from "../files.js";
import type { Usage } from "../generated/dagwire/v1/events.js";
import type { Json } from "../json.js";

/** One attempt of one node. */
export interface NodeContext<Params = Json> {
  readonly runId: string;
  readonly nodeId: string;
  /** Counts from 1. */
  readonly attempt: number;
  /** The same for every attempt of this node and for nothing else: an idempotency key. */
  readonly key: string;
  /** With templates filled in, and checked against the type's schema. */
  readonly params: Params;
  /** What the nodes that this one waited for left, by id. Skipped nodes are absent. */
  readonly inputs: Readonly<Record<string, NodeInput>>;
  /** Whether the node may be repeated when an attempt's outcome is unknown. */
  readonly idempotent: boolean;
  /** Whether the run relies on `spend` being told the cost. */
  readonly hasCostBudget: boolean;
  /** The W3C trace context of the attempt's span; empty if the server does not trace. */
  readonly traceparent: string;
  /** Set keys here to store them beside the output. */
  readonly metadata: Record<string, unknown>;
  /** Aborted once the result is no longer wanted: by a cancel, a timeout or the worker's end. */
  readonly signal: AbortSignal;
  /** Tells watchers how far the node is, from 0 to 1. */
  progress(fraction?: number, message?: string): void;
  /** Sends watchers a chunk of text, by default on the channel "output". */
  stream(text: string, channel?: string): void;
  /** Adds to what the node has used, which counts against the run's budget. */
  spend(usage: Partial<Usage>): void;
  /** Gives a file's bytes as they come. */
  open(file: FileRef): AsyncGenerator<Uint8Array>;
  /** Stores a file, which is kept once the node's output names it. */
  save(source: FileSource, options?: SaveOptions): Promise<FileRef>;
}

/** What an upstream node left. */
export interface NodeInput {
  data: Json;
  metadata: Record<string, Json>;
}

export interface NodeTypeOptions {
  /** What it does, for those who write graphs. */
  description?: string;
  /** The JSON Schema that the server holds its params to. */
  paramsSchema?: object;
  /** The JSON Schema that the server holds its output to. */
  outputSchema?: object;
  /** An attempt that is cut off may run again without using up `retry`. */
  idempotent?: boolean;
  /** `cache` reuses no result of another version. The default is a hash of the program's source. */
  codeVersion?: string;
}

export interface NodeType extends NodeTypeOptions {
  name: string;
  handler: (context: NodeContext<never>) => unknown;
}

/** Makes a function the handler of the node type `name`. What it returns is the node's output. */
export function nodeType<Params = Json>(
  name: string,
  handler: (context: NodeContext<Params>) => unknown,
  options: NodeTypeOptions = {},
): NodeType {
  return { ...options, name, handler };
}

export interface NodeErrorOptions extends ErrorOptions {
  /** Stable, for programs. The default is FAILED. */
  reason?: string;
  /** Kept as what the node left. */
  output?: unknown;
  /** If it is false, the node's remaining attempts are dropped. */
  retryable?: boolean;
  /** The least time to wait for the next attempt. */
  retryAfterMs?: number;
}

/** Fails the attempt on the handler's terms. Anything else that it throws is a plain FAILED. */
export class NodeError extends Error {
  override readonly name = "NodeError";
  readonly reason: string;
  readonly output: unknown;
  readonly retryable: boolean;
  readonly retryAfterMs: number;

  constructor(message: string, options: NodeErrorOptions = {}) {
    super(message, options);
    const { reason = "FAILED", output, retryable = true, retryAfterMs = 0 } = options;
    if (!Number.isFinite(retryAfterMs)) {
      throw new RangeError(`retryAfterMs must be a number of milliseconds, not ${retryAfterMs}`);
    }
    this.reason = String(reason);
    this.output = output;
    this.retryable = retryable;
    this.retryAfterMs = Math.max(retryAfterMs, 0);
  }
}
