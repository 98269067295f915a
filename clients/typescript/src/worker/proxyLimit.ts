/**
 * Finds out whether a proxy cut a stream for its size, and keeps later streams within that.
 *
 * nginx counts all that a stream sends as one request's body. Once the response has begun, it can
 * only reset the stream, as it does for any other fault. A call with no answer yet is told why.
 */

import { type Endpoint, openChannel, readCredentials } from "../endpoint.js";
import {
  FailureCause,
  Result,
  WorkerServiceDefinition,
  WorkRequest,
} from "../generated/dagwire/v1/worker.js";
import { isTooLargeForProxy, PROXY_LIMIT, type Refusal, refusalOf } from "../status.js";
import { wire } from "../wire.js";
import type { Outbox } from "./outbox.js";

const SMALLEST_LIMIT_BYTES = 16 * 1024;
/** A larger limit cuts streams so seldom that it is only looked for to explain a larger result. */
const LARGEST_LIMIT_BYTES = 16 * 1024 * 1024;
/** For the heartbeats and totals that may go before a result. */
const SLACK_BYTES = 1024;
const PROBE_MS = 5000;

/**
 * After a reset: sets the outbox's limit, and fails the results that no stream can carry. Gives
 * whether there is such a limit.
 */
export async function adaptToProxy(endpoint: Endpoint, outbox: Outbox, helloBytes: number) {
  const results = outbox.results
    .map((result) => ({ result, bytes: Result.encode(result).finish().length }))
    .sort((one, other) => one.bytes - other.bytes);
  let size = Math.min(outbox.sentBytes, LARGEST_LIMIT_BYTES + (results.at(-1)?.bytes ?? 0));
  if (size < SMALLEST_LIMIT_BYTES || !(await isRefused(endpoint, size))) return false;
  do size = Math.floor(size / 2);
  while (size > SMALLEST_LIMIT_BYTES && (await isRefused(endpoint, size)));
  outbox.streamLimit = size;

  let isOver = false;
  for (const { result, bytes } of results) {
    const needed = helloBytes + bytes + SLACK_BYTES;
    isOver ||= needed > size && (await isRefused(endpoint, needed));
    if (!isOver) continue;
    const failure = {
      reason: "LIMIT_EXCEEDED",
      message: `the result is ${bytes.toLocaleString("en-US")} bytes, ${PROXY_LIMIT}`,
      permanent: true,
      cause: FailureCause.HANDLER,
    };
    outbox.addResult(Result.create({ id: result.id, failure, usage: result.usage }));
  }
  return true;
}

/** The bytes have no Hello, so a server that gets them turns them down, and nothing changes. */
async function isRefused(endpoint: Endpoint, size: number): Promise<boolean> {
  const credentials = readCredentials(endpoint);
  const channel = openChannel(endpoint);
  const work = wire(WorkerServiceDefinition, WorkerServiceDefinition.methods.work);
  const call = channel.makeBidiStreamRequest(...work, credentials, {
    deadline: Date.now() + PROBE_MS,
  });
  call.on("error", () => {}); // The status says the same.
  call.resume().end(WorkRequest.create({ results: [{ outputJson: new Uint8Array(size) }] }));
  const refusal = await new Promise<Refusal>((resolve) =>
    call.on("status", (status) => resolve(refusalOf(status))),
  );
  channel.close();
  return isTooLargeForProxy(refusal);
}
