import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, type TestContext, test } from "node:test";
import {
  AuthenticationError,
  Client,
  InvalidRequestError,
  type NodeContext,
  nodeType,
  Worker,
} from "dagwire";

const client = new Client();
after(() => client.close());

/** Starts a worker, and a run of one node that it serves. */
async function start(t: TestContext, handler: (context: NodeContext) => unknown, fields = {}) {
  const type = randomUUID();
  const worker = new Worker([nodeType(type, handler)], { onError: () => {} });
  const controller = new AbortController();
  const serving = worker.run(controller);
  t.after(() => {
    worker.drain();
    return serving;
  });
  await Promise.race([worker.ready, serving]);
  const { id } = await client.submit({ nodes: [{ id: "a", type, ...fields }] });
  return { id, controller };
}

const never = () => new Promise(() => {});

test("an output that is not JSON fails its node", async (t) => {
  const { id } = await start(t, () => ({ mean: Number.NaN }));
  assert.equal((await client.wait(id)).error?.reason, "INVALID_OUTPUT");
});

test("a handler that ignores its timeout does not hold up the drain", async (t) => {
  const { id } = await start(t, never, { timeout: 10 });
  assert.equal((await client.wait(id)).error?.reason, "TIMEOUT");
});

test("aborting a worker interrupts its attempts", async (t) => {
  const { id, controller } = await start(t, ({ progress }) => {
    progress();
    return never();
  });
  for await (const _progress of client.watch(id, { kinds: ["node_progress"] })) controller.abort();
  assert.deepEqual((await client.get(id)).nodes.a?.error, {
    reason: "INTERRUPTED",
    message: "the worker shut down",
  });
});

test("a long stream arrives whole, before the result", async (t) => {
  const text = `a${"🌍".repeat(600_000)}`;
  const { id } = await start(t, ({ stream }) => stream(text));
  let heard = "";
  for await (const event of client.watch(id)) if (event.kind === "node_output") heard += event.text;
  assert.ok(heard === text);
});

test("a worker that the server refuses gives up with a typed error", async () => {
  const types = [nodeType("noop", () => null)];
  await assert.rejects(new Worker(types).run(), InvalidRequestError);
  await assert.rejects(new Worker(types, { token: "wrong" }).run(), AuthenticationError);
});
