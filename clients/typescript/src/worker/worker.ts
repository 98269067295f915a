import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { Worker as Thread } from "node:worker_threads";
import { Connection } from "../connection.js";
import {
  type EndpointOptions,
  openChannel,
  readCredentials,
  resolveEndpoint,
} from "../endpoint.js";
import { UnavailableError } from "../errors.js";
import { type ServedType, Welcome } from "../generated/dagwire/v1/worker.js";
import { stringifyJson } from "../json.js";
import { errorOf } from "../status.js";
import { Attempt, UNWIND_MS } from "./attempt.js";
import type { NodeType } from "./authoring.js";
import { type FromStream, keyOf, type Setup, type ToStream } from "./messages.js";
import { codeVersionOf } from "./version.js";

const CAPACITY = 64;
/** How long a worker that is aborted goes on trying to report its attempts. */
const FAREWELL_MS = UNWIND_MS + 4000;

export interface WorkerOptions extends EndpointOptions {
  /** How many attempts it runs at once. */
  capacity?: number;
  /** For people. Defaults to the host's name. */
  name?: string;
  /**
   * A HOST:PORT for gRPC health checks: "liveness" passes while `run` does, and "readiness" while
   * the worker has a stream.
   */
  health?: string;
  /** Told of what the worker outlives: a lost connection, a handler's bug. Defaults to stderr. */
  onError?: (error: Error) => void;
}

/** Serves node types for a Dagwire server. Handlers run on the thread that calls `run`. */
export class Worker {
  readonly #welcomed = Promise.withResolvers<void>();
  /** Resolves once the server knows the types, so that graphs may use them. */
  readonly ready: Promise<void> = this.#welcomed.promise;
  readonly #handlers = new Map<string, NodeType["handler"]>();
  readonly #setup: Setup;
  readonly #onError: (error: Error) => void;
  readonly #attempts = new Map<string, Attempt>();
  #thread: Thread | undefined;
  /** It opens when a handler first uses a file. */
  #fileConnection: Connection | undefined;
  #terms = Welcome.create();
  #draining = false;
  #interrupted = false;

  constructor(types: readonly NodeType[], options: WorkerOptions = {}) {
    const { capacity = CAPACITY, name = hostname(), onError = console.error } = options;
    if (!Number.isInteger(capacity) || capacity < 1) {
      throw new RangeError(`capacity must be a whole number from 1 up, not ${capacity}`);
    }
    for (const type of types) {
      if (this.#handlers.has(type.name)) throw new TypeError(`"${type.name}" is defined twice`);
      this.#handlers.set(type.name, type.handler);
    }
    const hello = {
      workerId: randomUUID(),
      name,
      capacity,
      types: types.map(servedType),
      isolates: false,
    };
    this.#setup = { endpoint: resolveEndpoint(options), hello, health: options.health };
    this.#onError = onError;
  }

  /**
   * Serves until it has drained, through any outage. It throws if the server refuses its token or
   * its types. Aborting `signal` is a drain that stops the handlers and reports INTERRUPTED; it
   * throws if the server has not acknowledged every result five seconds later.
   */
  async run({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    if (this.#thread) throw new Error("a worker runs only once");
    signal?.throwIfAborted();
    // A bad token or certificate is refused here, since the thread would wait for its renewal.
    readCredentials(this.#setup.endpoint);
    openChannel(this.#setup.endpoint).close();
    const script = new URL("./thread.js", import.meta.url);
    const thread = new Thread(script, { workerData: this.#setup, execArgv: [] });
    this.#thread = thread;
    if (this.#draining) this.drain();

    let farewell: NodeJS.Timeout | undefined;
    const abort = () => {
      this.drain();
      this.#interrupt();
      farewell = setTimeout(
        () => thread.postMessage({ kind: "leave" } satisfies ToStream),
        FAREWELL_MS,
      );
    };
    signal?.addEventListener("abort", abort);
    try {
      const { address } = this.#setup.endpoint;
      const unacknowledged = await new Promise<number>((resolve, reject) => {
        thread.on("error", reject);
        thread.on("message", (message: FromStream) => {
          if (message.kind === "work") this.#take(message.response);
          else if (message.kind === "ended") resolve(message.unacknowledged);
          else if (message.kind === "outage") this.#onError(errorOf(message.refusal, address));
          else reject(errorOf(message.refusal, address));
        });
      });
      if (unacknowledged > 0) {
        const message = `the server at ${address} never acknowledged ${unacknowledged} of the results`;
        throw new UnavailableError(message, "UNAVAILABLE");
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      clearTimeout(farewell);
      this.#interrupt();
      this.#fileConnection?.close();
      await thread.terminate();
    }
  }

  /** Takes no more work. `run` returns once the server has the results of what is running. */
  drain(): void {
    this.#draining = true;
    this.#thread?.postMessage({ kind: "drain" } satisfies ToStream);
  }

  #take({ welcome, assignments, cancels }: Extract<FromStream, { kind: "work" }>["response"]) {
    if (welcome) {
      this.#terms = welcome;
      this.#welcomed.resolve();
    }
    for (const assignment of assignments) {
      const key = keyOf(assignment.id);
      const send = (message: ToStream) => {
        if (message.kind === "result") this.#attempts.delete(key);
        this.#thread?.postMessage(message);
      };
      const attempt = new Attempt(assignment, this.#terms, send, this.#files);
      this.#attempts.set(key, attempt);
      if (this.#interrupted) this.#interrupt();
      void attempt.run(this.#handlers.get(assignment.type) as NodeType["handler"], this.#onError);
    }
    for (const id of cancels) {
      this.#attempts.get(keyOf(id))?.cancel();
    }
  }

  readonly #files = (): Connection => {
    this.#fileConnection ??= new Connection(this.#setup.endpoint);
    return this.#fileConnection;
  };

  #interrupt(): void {
    this.#interrupted = true;
    for (const attempt of this.#attempts.values()) attempt.interrupt();
  }
}

function servedType(type: NodeType): ServedType {
  const { name, description = "", paramsSchema, outputSchema, idempotent = false } = type;
  return {
    name,
    description,
    paramsSchemaJson: paramsSchema ? stringifyJson(paramsSchema) : "",
    outputSchemaJson: outputSchema ? stringifyJson(outputSchema) : "",
    idempotent,
    codeVersion: codeVersionOf(type),
  };
}
