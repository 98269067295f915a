/** One stream to the server, on a channel of its own, since the last one's connection may be dead. */

import { type ClientDuplexStream, status as Code } from "@grpc/grpc-js";
import { type Endpoint, openChannel, readCredentials } from "../endpoint.js";
import {
  type Hello,
  WorkerServiceDefinition,
  WorkRequest,
  type WorkResponse,
} from "../generated/dagwire/v1/worker.js";
import { type Refusal, refusalOf } from "../status.js";
import { wire } from "../wire.js";
import type { Outbox } from "./outbox.js";

const WELCOME_MS = 10_000;
/** gRPC puts a header before each message. */
const HEADER_BYTES = 5;

export class Session {
  readonly ended: Promise<Refusal>;
  /** It carried all that a proxy lets it, and is to be replaced at once. */
  isFull = false;
  /** The size of its first message, once that has been written. */
  helloBytes = 0;
  readonly #outbox: Outbox;
  readonly #call: ClientDuplexStream<WorkRequest, WorkResponse>;
  #state: "greeting" | "idle" | "writing" | "closing" | "over" = "greeting";
  #saidDraining: boolean;
  #silence: NodeJS.Timeout;
  #heartbeat: NodeJS.Timeout | undefined;
  #end!: (refusal: Refusal) => void;

  constructor(
    endpoint: Endpoint,
    hello: Hello,
    outbox: Outbox,
    onResponse: (response: WorkResponse) => void,
  ) {
    const credentials = readCredentials(endpoint);
    const channel = openChannel(endpoint);
    const [path, write, read] = wire(WorkerServiceDefinition, WorkerServiceDefinition.methods.work);
    const writeAndCount = (request: WorkRequest) => {
      const bytes = write(request);
      this.helloBytes ||= bytes.length;
      outbox.sentBytes += HEADER_BYTES + bytes.length;
      return bytes;
    };
    outbox.sentBytes = 0;
    this.#outbox = outbox;
    this.#call = channel.makeBidiStreamRequest(path, writeAndCount, read, credentials);
    this.ended = new Promise((resolve) => {
      this.#end = (refusal) => {
        this.#state = "over";
        clearTimeout(this.#silence);
        clearInterval(this.#heartbeat);
        this.#call.cancel();
        channel.close();
        resolve(refusal);
      };
    });
    this.#call.on("data", (response: WorkResponse) => {
      if (this.#state === "over") return;
      this.#read(response);
      onResponse(response);
    });
    this.#call.on("error", () => {}); // The status says the same.
    // The responses that came before the status are read first.
    this.#call.on("status", (status) => setImmediate(this.#end, refusalOf(status)));
    this.#silence = this.#endAfter(WELCOME_MS);
    this.#saidDraining = outbox.draining;
    this.#call.write(WorkRequest.create({ hello, draining: outbox.draining }));
  }

  /** One write at a time, so that all that comes up meanwhile shares the next. */
  flush(): void {
    const hasNews = this.#outbox.hasUnsent || this.#outbox.draining !== this.#saidDraining;
    if (this.#state !== "idle") return;
    if (hasNews) {
      this.#state = "writing";
      setImmediate(() => this.#write());
    } else if (this.#outbox.isStreamFull) {
      // The server reads all that came before this, and then ends the stream.
      this.#state = "closing";
      this.isFull = true;
      clearInterval(this.#heartbeat);
      this.#call.end();
    }
  }

  #write(): void {
    if (this.#state === "over") return;
    const request = this.#outbox.nextRequest();
    this.#saidDraining = request.draining;
    this.#call.write(request, () => this.#becomeIdle());
  }

  #becomeIdle(): void {
    if (this.#state !== "over") this.#state = "idle";
    this.flush();
  }

  #read(response: WorkResponse): void {
    this.#silence.refresh();
    this.#outbox.take(response);
    if (!response.welcome) {
      this.flush(); // An acknowledgement may be all that a full stream was waiting for.
      return;
    }
    const { heartbeatMs } = response.welcome;
    clearTimeout(this.#silence);
    this.#silence = this.#endAfter(2 * heartbeatMs);
    this.#heartbeat = setInterval(() => this.#call.write(WorkRequest.create()), heartbeatMs);
    this.#outbox.rewind();
    this.#becomeIdle();
  }

  #endAfter(silentMs: number): NodeJS.Timeout {
    return setTimeout(this.#end, silentMs, outage(`nothing came for ${silentMs} ms`));
  }
}

export function outage(message: string): Refusal {
  return { code: Code.UNAVAILABLE, message, details: new Uint8Array() };
}
