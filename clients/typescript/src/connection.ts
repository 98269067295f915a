/** Calls that outlast a server's restart. */

import { randomUUID } from "node:crypto";
import { Readable, type Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { backoffMs, RECOVERED_MS } from "./backoff.js";
import { type Endpoint, openChannel, readCredentials } from "./endpoint.js";
import { DagwireError, OverloadedError, UnavailableError } from "./errors.js";
import { type DeepPartial, EngineServiceDefinition } from "./generated/dagwire/v1/engine.js";
import { errorOf, refusalOf, retryDelayMs } from "./status.js";
import { type Method, type Service, wire } from "./wire.js";

export const rpc = EngineServiceDefinition.methods;

const CONNECT_MS = 5000;
const RETRY_FOR_MS = 60_000;

type PageRequest = { pageToken: string };
type Page = { nextPageToken: string };

interface Outage {
  failures: number;
  deadline: number;
  resumedAt: number;
}

export class Connection {
  readonly #endpoint: Endpoint;
  readonly #retryForMs: number;
  readonly #channel: grpc.Client;
  readonly #underWay = new Set<() => void>();
  #metadata = new grpc.Metadata();
  #connecting: Promise<void> | undefined;
  #reached = false;
  #closed = false;

  constructor(endpoint: Endpoint, retryForMs = RETRY_FOR_MS) {
    this.#endpoint = endpoint;
    this.#retryForMs = retryForMs;
    this.#channel = openChannel(endpoint);
  }

  /** A request that takes an id is given one, so that resending it is safe. */
  async call<Request extends object, Response>(
    method: Method<Request, Response>,
    fields: DeepPartial<NoInfer<Request>>,
    signal?: AbortSignal,
  ): Promise<Response> {
    const request = method.requestType.create(fields);
    if ("requestId" in request) request.requestId ||= newRequestId();
    if (!this.#reached) await this.#connect(signal);
    for (let outage: Outage | undefined; ;) {
      this.#checkWanted(signal);
      try {
        return await this.#callOnce(method, request, signal);
      } catch (failure) {
        outage = await this.#recover(failure, outage, signal);
      }
    }
  }

  async *pages<Request extends PageRequest, Response extends Page>(
    method: Method<Request, Response>,
    fields: DeepPartial<NoInfer<Request>>,
    signal?: AbortSignal,
  ): AsyncGenerator<Response> {
    let pageToken = "";
    do {
      const page = await this.call(method, { ...fields, pageToken }, signal);
      yield page;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  allPages<Request extends PageRequest, Response extends Page>(
    method: Method<Request, Response>,
    fields: DeepPartial<NoInfer<Request>>,
    signal?: AbortSignal,
  ) {
    return Array.fromAsync(this.pages(method, fields, signal)) as Promise<
      [Response, ...Response[]]
    >;
  }

  /** `fields` is asked again after each outage, so that a reader can say where to go on. */
  async *stream<Request, Response>(
    method: Method<Request, Response>,
    fields: () => DeepPartial<NoInfer<Request>>,
    signal?: AbortSignal,
    service: Service = EngineServiceDefinition,
  ): AsyncGenerator<Response> {
    if (!this.#reached) await this.#connect(signal);
    let request = method.requestType.create(fields());
    for (let outage: Outage | undefined; ;) {
      this.#checkWanted(signal);
      const call = this.#channel.makeServerStreamRequest(
        ...wire(service, method),
        request,
        this.#metadata,
      );
      call.on("error", () => {}); // Leaving the loop cancels the call, which is an error to gRPC.
      const release = this.#whenUnwanted(() => call.cancel(), signal);
      try {
        for await (const response of call) yield response;
        return;
      } catch (failure) {
        const start = request;
        request = method.requestType.create(fields());
        // A stream that only answers, and gets no further, has not ended the outage.
        if (!isDeepStrictEqual(request, start)) outage = undefined;
        outage = await this.#recover(failure, outage, signal);
      } finally {
        release();
        call.cancel();
      }
    }
  }

  /** Sends a stream of requests. After an outage it asks for them anew, if they are `repeatable`. */
  async send<Request, Response>(
    service: Service,
    method: Method<Request, Response>,
    requests: () => AsyncIterable<Request>,
    { repeatable, signal }: { repeatable: boolean; signal?: AbortSignal },
  ): Promise<Response> {
    if (!this.#reached) await this.#connect(signal);
    for (let outage: Outage | undefined; ;) {
      this.#checkWanted(signal);
      const outcome = await this.#sendOnce(service, method, requests(), signal);
      if ("response" in outcome) return outcome.response;
      outage = await this.#recover(outcome.failure, outage, signal, repeatable);
    }
  }

  close(): void {
    this.#closed = true;
    for (const cancel of this.#underWay) cancel();
    this.#channel.close();
  }

  #callOnce<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    signal?: AbortSignal,
  ): Promise<Response> {
    return new Promise((resolve, reject) => {
      const call = this.#channel.makeUnaryRequest(
        ...wire(EngineServiceDefinition, method),
        request,
        this.#metadata,
        (failure, response) => {
          release();
          if (response) resolve(response);
          else reject(failure);
        },
      );
      const release = this.#whenUnwanted(() => call.cancel(), signal);
    });
  }

  /** It throws only what `requests` throws. */
  async #sendOnce<Request, Response>(
    service: Service,
    method: Method<Request, Response>,
    requests: AsyncIterable<Request>,
    signal?: AbortSignal,
  ) {
    const { promise, resolve, reject } = Promise.withResolvers<
      { response: Response } | { failure: unknown }
    >();
    const call = this.#channel.makeClientStreamRequest(
      ...wire(service, method),
      this.#metadata,
      (failure, response) => resolve(response ? { response } : { failure }),
    );
    const release = this.#whenUnwanted(() => call.cancel(), signal);
    const source = Readable.from(requests, { highWaterMark: 1 });
    source.on("error", reject).pipe(call as Writable);
    try {
      return await promise;
    } finally {
      release();
      source.destroy();
      call.cancel();
    }
  }

  /** If no server is there, the call that follows fails at once and says why. */
  async #connect(signal?: AbortSignal): Promise<void> {
    this.#checkWanted(signal);
    this.#connecting ??= this.#settleChannel().finally(() => {
      this.#connecting = undefined;
    });
    const unwanted = Promise.withResolvers<void>();
    const release = this.#whenUnwanted(unwanted.resolve, signal);
    await Promise.race([this.#connecting, unwanted.promise]).finally(release);
  }

  async #settleChannel(): Promise<void> {
    const { IDLE, CONNECTING, READY } = grpc.connectivityState;
    const channel = this.#channel.getChannel();
    const deadline = Date.now() + CONNECT_MS;
    let state = channel.getConnectivityState(true);
    while (state === IDLE || state === CONNECTING) {
      const late = await new Promise((done) =>
        channel.watchConnectivityState(state, deadline, done),
      );
      if (late) {
        const message = `no Dagwire server answers at ${this.#endpoint.address}`;
        throw new UnavailableError(message, "UNAVAILABLE");
      }
      state = channel.getConnectivityState(false);
    }
    // Read only now, since a server writes its token file as it first starts.
    this.#metadata = readCredentials(this.#endpoint);
    this.#reached = state === READY;
  }

  /** Returns when the call should be sent again, or throws what its caller should see. */
  async #recover(
    failure: unknown,
    last?: Outage,
    signal?: AbortSignal,
    repeatable = true,
  ): Promise<Outage> {
    this.#checkWanted(signal);
    const refusal = refusalOf(failure as grpc.ServiceError);
    const error = errorOf(refusal, this.#endpoint.address);
    const mayPass = error instanceof UnavailableError || error instanceof OverloadedError;
    if (!this.#reached || !mayPass || !repeatable) throw error;

    const now = performance.now();
    const goesOn = last && now - last.resumedAt < RECOVERED_MS;
    const { failures, deadline } = goesOn
      ? last
      : { failures: 0, deadline: now + this.#retryForMs };
    const delay = retryDelayMs(refusal) + backoffMs(failures + 1);
    if (now + delay > deadline) throw error;
    await sleep(delay, undefined, { signal }).catch(() => this.#checkWanted(signal));
    return { failures: failures + 1, deadline, resumedAt: now + delay };
  }

  /** Calls `cancel` if the signal is aborted or the client closed, until it is released. */
  #whenUnwanted(cancel: () => void, signal?: AbortSignal): () => void {
    this.#underWay.add(cancel);
    signal?.addEventListener("abort", cancel);
    return () => {
      this.#underWay.delete(cancel);
      signal?.removeEventListener("abort", cancel);
    };
  }

  #checkWanted(signal?: AbortSignal): void {
    signal?.throwIfAborted();
    if (this.#closed) throw new DagwireError("the client is closed", "CLIENT_CLOSED");
  }
}

/** Ordered by time, so that the server appends to its index of them. */
function newRequestId(): string {
  return `${(BigInt(Date.now()) * 1_000_000n).toString(16)}-${randomUUID()}`;
}
