/** Runs one handler. Whatever that does, its attempt ends in exactly one result. */

import { inspect } from "node:util";
import type { Connection } from "../connection.js";
import {
  type Assignment,
  type Failure,
  FailureCause,
  type Update,
  type Welcome,
} from "../generated/dagwire/v1/worker.js";
import { stringifyJson } from "../json.js";
import { type NodeContext, NodeError, type NodeType } from "./authoring.js";
import { AttemptContext, checkSize } from "./context.js";
import type { ToStream } from "./messages.js";
import { clipMessage, clipName, withoutMessage } from "./text.js";

/** How long a handler that is interrupted has to unwind, before it is left behind. */
export const UNWIND_MS = 1000;
/** Node fires a longer timer at once. The server times such an attempt out by itself. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const METADATA_BYTES = 64 * 1024;
const NOTHING = new Uint8Array();
const utf8 = new TextEncoder();

export class Attempt {
  readonly #assignment: Assignment;
  readonly #valueBytes: number;
  readonly #send: (message: ToStream) => void;
  readonly #context: AttemptContext;
  #timer: NodeJS.Timeout | undefined;
  #unwinding: NodeJS.Timeout | undefined;
  #stoppedBy: NodeError | undefined;
  #cause = FailureCause.HANDLER;
  #ended = false;

  constructor(
    assignment: Assignment,
    terms: Welcome,
    send: (message: ToStream) => void,
    files: () => Connection,
  ) {
    this.#assignment = assignment;
    this.#valueBytes = terms.valueBytes;
    this.#send = send;
    const sendUpdate = (kind: Update["kind"]) => {
      if (!this.#ended) send({ kind: "update", update: { id: assignment.id, kind } });
    };
    this.#context = new AttemptContext(assignment, terms.streamBytes, sendUpdate, files);
  }

  async run(handler: NodeType["handler"], onError: (error: Error) => void): Promise<void> {
    if (this.#stoppedBy) return this.#end(undefined);
    const { timeoutMs } = this.#assignment;
    if (timeoutMs > 0 && timeoutMs <= LONGEST_TIMER_MS) {
      const timeOut = () =>
        this.#stop(FailureCause.TIMEOUT, "TIMEOUT", `the attempt timed out after ${timeoutMs} ms`);
      this.#timer = setTimeout(timeOut, timeoutMs);
    }
    try {
      this.#end(await handler(this.#context as NodeContext as NodeContext<never>));
    } catch (thrown) {
      const error = asNodeError(thrown);
      this.#end(error.output, error, thrown instanceof Error ? String(thrown.stack ?? "") : "");
      if (error !== thrown && !this.#stoppedBy) {
        const { nodeId, runId } = this.#context;
        onError(withoutMessage(`the handler of "${nodeId}" in run ${runId} threw`, thrown));
      }
    }
  }

  cancel(): void {
    this.#stop(FailureCause.HANDLER, "CANCELLED", "the attempt was cancelled");
  }

  /** The worker is leaving, so a handler that ignores its signal is left behind after a moment. */
  interrupt(): void {
    this.#unwinding ??= setTimeout(() => this.#end(undefined), UNWIND_MS);
    this.#stop(FailureCause.SHUTDOWN, "INTERRUPTED", "the worker shut down");
  }

  /** The result waits for the handler, so that the server does not refill a slot that is still in use. */
  #stop(cause: FailureCause, reason: string, message: string): void {
    if (this.#stoppedBy) return;
    this.#cause = cause;
    this.#stoppedBy = new NodeError(message, { reason });
    clearTimeout(this.#timer);
    this.#context.controller.abort(this.#stoppedBy);
  }

  #end(output: unknown, thrown?: NodeError, stack = ""): void {
    if (this.#ended) return;
    this.#ended = true;
    clearTimeout(this.#timer);
    clearTimeout(this.#unwinding);
    const { metadata, usage, inputsUnread } = this.#context;
    let error = this.#stoppedBy ?? thrown;
    let [outputJson, metadataJson] = [NOTHING, NOTHING];
    try {
      if (output !== undefined) outputJson = encode("the output", output, this.#valueBytes);
      if (Object.keys(metadata).length > 0) {
        metadataJson = encode("the metadata", metadata, METADATA_BYTES);
      }
    } catch (unwritable) {
      error ??= asNodeError(unwritable);
    }
    const { id } = this.#assignment;
    const failure = error && failureOf(error, this.#cause, this.#stoppedBy ? "" : stack);
    const result = { id, outputJson, metadataJson, failure, usage, inputsUnread, codeVersion: "" };
    this.#send({ kind: "result", result });
  }
}

function encode(what: string, value: unknown, limit: number): Uint8Array<ArrayBuffer> {
  let text: string;
  try {
    text = stringifyJson(value);
  } catch (error) {
    const message = `${what} cannot be written as JSON: ${describe(error)}`;
    throw new NodeError(message, { reason: "INVALID_OUTPUT", retryable: false });
  }
  checkSize(what, Buffer.byteLength(text), limit);
  return utf8.encode(text);
}

function failureOf(
  { reason, message, retryable, retryAfterMs }: NodeError,
  cause: FailureCause,
  stack: string,
): Failure {
  return {
    reason: clipName(reason),
    message: clipMessage(message),
    permanent: !retryable,
    retryAfterMs,
    cause,
    traceback: clipMessage(stack),
  };
}

function asNodeError(thrown: unknown): NodeError {
  return thrown instanceof NodeError ? thrown : new NodeError(describe(thrown));
}

function describe(thrown: unknown): string {
  return thrown instanceof Error ? `${thrown.name}: ${thrown.message}` : inspect(thrown);
}
