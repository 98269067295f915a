/**
 * Keeps a stream open to the server, and opens another whenever it breaks. This is a thread of its
 * own, so that a handler that blocks cannot cost the worker its lease.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { status as Code } from "@grpc/grpc-js";
import { backoffMs } from "../backoff.js";
import type { WorkResponse } from "../generated/dagwire/v1/worker.js";
import type { Refusal } from "../status.js";
import type { FromStream, Setup, ToStream } from "./messages.js";
import { Outbox } from "./outbox.js";
import { outage, Session } from "./session.js";

const FINAL_CODES = [Code.INVALID_ARGUMENT, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED];

const { endpoint, hello }: Setup = workerData;
const port = parentPort as MessagePort;
const outbox = new Outbox();
let session: Session | undefined;
let failures = 0;

function tell(message: FromStream): void {
  port.postMessage(message);
}

function passOn({ welcome, assignments, cancels }: WorkResponse): void {
  if (welcome) failures = 0;
  if (welcome || assignments.length > 0 || cancels.length > 0) {
    tell({ kind: "work", response: { welcome, assignments, cancels } });
  }
}

async function converse(connection: number): Promise<Refusal> {
  try {
    session = new Session(endpoint, { ...hello, connection, held: outbox.held }, outbox, passOn);
  } catch (unreadableCredentials) {
    return outage(String(unreadableCredentials));
  }
  return session.ended;
}

async function stayConnected(): Promise<FromStream> {
  for (let connection = 1; ; connection++) {
    const refusal = await converse(connection);
    if (FINAL_CODES.includes(refusal.code)) return { kind: "refused", refusal };
    if (outbox.draining && outbox.held.length === 0) return { kind: "ended", unacknowledged: 0 };
    if (++failures === 1) tell({ kind: "outage", refusal });
    await sleep(backoffMs(failures));
  }
}

port.on("message", (message: ToStream) => {
  if (message.kind === "update") outbox.addUpdate(message.update);
  else if (message.kind === "result") outbox.addResult(message.result);
  else if (message.kind === "leave") tell({ kind: "ended", unacknowledged: outbox.held.length });
  else outbox.draining = true;
  session?.flush();
});
tell(await stayConnected());
