/**
 * Keeps a stream open to the server, and opens another whenever it breaks. This is a thread of its
 * own, so that a handler that blocks cannot cost the worker its lease.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { status as Code } from "@grpc/grpc-js";
import { backoffMs, RECOVERED_MS } from "../backoff.js";
import type { WorkResponse } from "../generated/dagwire/v1/worker.js";
import { type Refusal, wasReset } from "../status.js";
import { serveHealth } from "./health.js";
import type { FromStream, Setup, ToStream } from "./messages.js";
import { Outbox } from "./outbox.js";
import { adaptToProxy } from "./proxyLimit.js";
import { outage, Session } from "./session.js";

const FINAL_CODES = [Code.INVALID_ARGUMENT, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED];

const { endpoint, hello, health }: Setup = workerData;
const port = parentPort as MessagePort;
const outbox = new Outbox();
let session: Session | undefined;
let isConnected = false;
let welcomedAt = 0;
let failures = 0;

function tell(message: FromStream): void {
  port.postMessage(message);
}

function passOn({ welcome, assignments, cancels, acknowledgements }: WorkResponse): void {
  if (welcome) [isConnected, welcomedAt] = [true, performance.now()];
  // A Welcome proves little: the stream may break at its next message, every time.
  if (acknowledgements.length > 0 || performance.now() - welcomedAt > RECOVERED_MS) failures = 0;
  if (welcome || assignments.length > 0 || cancels.length > 0) {
    tell({ kind: "work", response: { welcome, assignments, cancels } });
  }
}

/** Gives why the stream ended, or nothing if it was only full. */
async function converse(connection: number): Promise<Refusal | undefined> {
  try {
    session = new Session(endpoint, { ...hello, connection, held: outbox.held }, outbox, passOn);
    const refusal = await session.ended;
    if (wasReset(refusal) && (await adaptToProxy(endpoint, outbox, session.helloBytes))) {
      return outage(
        `a proxy limits the size of streams, so each now has ${outbox.streamLimit} bytes`,
      );
    }
    return session.isFull ? undefined : refusal;
  } catch (unreadableCredentials) {
    return outage(String(unreadableCredentials));
  }
}

async function stayConnected(): Promise<FromStream> {
  for (let connection = 1; ; connection++) {
    const refusal = await converse(connection);
    if (!refusal) continue;
    if (FINAL_CODES.includes(refusal.code)) return { kind: "refused", refusal };
    if (outbox.draining && outbox.held.length === 0) return { kind: "ended", unacknowledged: 0 };
    if (isConnected || connection === 1) tell({ kind: "outage", refusal });
    isConnected = false;
    await sleep(backoffMs(++failures));
  }
}

port.on("message", (message: ToStream) => {
  if (message.kind === "update") outbox.addUpdate(message.update);
  else if (message.kind === "result") outbox.addResult(message.result);
  else if (message.kind === "leave") tell({ kind: "ended", unacknowledged: outbox.held.length });
  else outbox.draining = true;
  session?.flush();
});
if (health) await serveHealth(health, () => isConnected);
tell(await stayConnected());
