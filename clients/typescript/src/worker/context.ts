import type { Connection } from "../connection.js";
import { download, type FileRef, type FileSource, type SaveOptions, upload } from "../files.js";
import type { Usage } from "../generated/dagwire/v1/events.js";
import type { Assignment, AttemptId, Input, Update } from "../generated/dagwire/v1/worker.js";
import { type Json, parseJson } from "../json.js";
import { asBuffer } from "../wire.js";
import { type NodeContext, NodeError, type NodeInput } from "./authoring.js";
import { clipMessage, clipName } from "./text.js";

/** Up to 64 KiB of UTF-8, and never half a character. */
const CHUNK = /[\s\S]{1,16384}/gu;
const MOST_SPENT = 1e12;
const OVER_VALUE_BYTES = Buffer.from("<over value_bytes>");
/** Each update counts as at least this much, so that empty ones cannot go on for ever either. */
const UPDATE_BYTES = 16;

/** Its methods are bound, so that a handler can take it apart: `({ params, stream }) => ...`. */
export class AttemptContext implements NodeContext {
  readonly runId: string;
  readonly nodeId: string;
  readonly attempt: number;
  readonly key: string;
  readonly idempotent: boolean;
  readonly hasCostBudget: boolean;
  readonly traceparent: string;
  readonly metadata: Record<string, unknown> = {};
  readonly controller = new AbortController();
  usage: Usage | undefined;
  readonly #assignment: Assignment;
  readonly #streamBytes: number;
  readonly #send: (kind: Update["kind"]) => void;
  readonly #files: () => Connection;
  #streamed = 0;
  #params: Json | undefined;
  #inputs: Record<string, NodeInput> | undefined;

  constructor(
    assignment: Assignment,
    streamBytes: number,
    send: (kind: Update["kind"]) => void,
    files: () => Connection,
  ) {
    const id = assignment.id as AttemptId;
    this.runId = id.runId;
    this.nodeId = id.nodeId;
    this.attempt = id.attempt;
    this.key = assignment.key;
    this.idempotent = assignment.idempotent;
    this.hasCostBudget = assignment.hasCostBudget;
    this.traceparent = assignment.traceparent;
    this.#assignment = assignment;
    this.#streamBytes = streamBytes;
    this.#send = send;
    this.#files = files;
  }

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get params(): Json {
    this.#params ??= read(this.#assignment.paramsJson);
    return this.#params;
  }

  get inputs(): Record<string, NodeInput> {
    this.#inputs ??= Object.fromEntries(
      Array.from(this.#assignment.inputs, ([id, input]) => [id, inputOf(id, input)]),
    );
    return this.#inputs;
  }

  get inputsUnread(): boolean {
    return !this.#inputs;
  }

  readonly progress = (fraction?: number, message = ""): void => {
    if (
      fraction !== undefined &&
      !(typeof fraction === "number" && fraction >= 0 && fraction <= 1)
    ) {
      throw new RangeError(`progress is a fraction from 0 to 1, not ${fraction}`);
    }
    this.#count(message);
    this.#send({ $case: "progress", value: { fraction, message: clipMessage(message) } });
  };

  readonly stream = (text: string, channel = "output"): void => {
    this.#count(text);
    for (const [chunk] of text.matchAll(CHUNK)) {
      this.#send({ $case: "output", value: { channel: clipName(String(channel)), text: chunk } });
    }
  };

  readonly spend = ({ inputTokens = 0, outputTokens = 0, cost = 0 }: Partial<Usage>): void => {
    for (const amount of [inputTokens, outputTokens, cost]) {
      if (!(typeof amount === "number" && amount >= 0 && amount <= MOST_SPENT)) {
        throw new RangeError(`what is spent must be from 0 to ${MOST_SPENT}, not ${amount}`);
      }
    }
    this.usage ??= { inputTokens: 0, outputTokens: 0, cost: 0 };
    this.usage.inputTokens += Math.trunc(inputTokens);
    this.usage.outputTokens += Math.trunc(outputTokens);
    this.usage.cost += cost;
    this.#send({ $case: "usage", value: this.usage });
  };

  readonly open = (file: FileRef) => download(this.#files(), file, this.signal);

  readonly save = (source: FileSource, { mediaType }: SaveOptions = {}) =>
    upload(this.#files(), source, { mediaType, signal: this.signal });

  #count(text: string): void {
    if (typeof text !== "string") {
      throw new TypeError(`only text can be sent to watchers, not ${typeof text}`);
    }
    this.#streamed += Math.max(Buffer.byteLength(text), UPDATE_BYTES);
    checkSize("the streamed output", this.#streamed, this.#streamBytes);
  }
}

export function checkSize(what: string, bytes: number, limit: number): void {
  if (bytes <= limit) return;
  const [size, most] = [bytes, limit].map((amount) => amount.toLocaleString("en-US"));
  const message = `${what} is ${size} bytes, over the limit of ${most}`;
  throw new NodeError(message, { reason: "LIMIT_EXCEEDED", retryable: false });
}

function inputOf(id: string, { outputJson, metadataJson }: Input): NodeInput {
  const metadata = (read(metadataJson) ?? {}) as NodeInput["metadata"];
  if (!asBuffer(outputJson).equals(OVER_VALUE_BYTES)) return { data: read(outputJson), metadata };
  return {
    get data(): never {
      const message = `the output of "${id}" is over value_bytes: pass the parts that you need in params`;
      throw new NodeError(message, { reason: "LIMIT_EXCEEDED", retryable: false });
    },
    metadata,
  };
}

function read(json: Uint8Array): Json {
  return parseJson(asBuffer(json).toString());
}
