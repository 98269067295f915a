import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { after, type TestContext, test } from "node:test";
import { inspect } from "node:util";
import {
  AuthenticationError,
  Client,
  ErrorKind,
  InvalidRequestError,
  type NodeContext,
  NodeError,
  nodeType,
  UnavailableError,
  Worker,
} from "dagwire";

const client = new Client();
after(() => client.close());

/** Starts a worker, and a run of one node that it serves. */
async function start(t: TestContext, handler: (context: NodeContext) => unknown, fields = {}) {
  const type = randomUUID();
  const errors: Error[] = [];
  const onError = (error: Error) => errors.push(error);
  const worker = new Worker([nodeType(type, handler)], { capacity: 1, onError });
  const controller = new AbortController();
  const serving = worker.run(controller);
  t.after(() => {
    worker.drain();
    return serving;
  });
  await Promise.race([worker.ready, serving]);
  const { id } = await client.submit({ nodes: [{ id: "a", type, ...fields }] });
  return { id, type, controller, errors };
}

const never = () => new Promise(() => {});

test("an output that is not JSON fails its node", async (t) => {
  const { id } = await start(t, () => ({ mean: Number.NaN }));
  assert.equal((await client.wait(id)).error?.reason, "INVALID_OUTPUT");
});

test("a handler that ignores its timeout keeps its place until it returns", async (t) => {
  const release = new AbortController();
  const released = once(release.signal, "abort");
  const { id, type } = await start(t, () => released.then(() => null), { timeout: "10ms" });
  assert.equal((await client.wait(id)).error?.reason, "TIMEOUT");

  const next = await client.submit({ nodes: [{ id: "a", type }] });
  const { nodes } = await client.get(next.id);
  release.abort();

  assert.equal(nodes.a?.status, "pending");
  assert.equal((await client.wait(next.id)).status, "completed");
});

test("no part of a secret is stored, wherever a message is cut", async (t) => {
  // Masks are short, so even the worker's own cut comes within what the server keeps.
  const { id } = await start(
    t,
    ({ params, progress }) => {
      const text = `abcdefghi${String(params).repeat(1000)}`;
      progress(0, text);
      throw new NodeError(text, { reason: text });
    },
    { params: ["$", "{{ secrets.KEY }}"].join("") },
  );
  const events = [];
  for await (const event of client.watch(id)) events.push(event);
  const stored = JSON.stringify(events);
  assert.match(stored, /abcdefghi\*\*\*/);
  assert.doesNotMatch(stored, /hunter/);
});

test("the log has the type and the frames of a handler's error, and not its message", async (t) => {
  const { id, errors } = await start(t, function blurt() {
    throw new RangeError("hunter2\n    at hunter2", { cause: "hunter2" });
  });
  await client.wait(id);
  assert.match(inspect(errors), /threw RangeError\n +at .*blurt/);
  assert.doesNotMatch(inspect(errors), /hunter2/);
});

test("an aborted worker that cannot deliver a result rejects", async (t) => {
  const [host, port] = String(process.env.DAGWIRE_SERVER).split(":");
  const sockets: Socket[] = [];
  const proxy = createServer((near) => {
    const far = connect(Number(port), host);
    sockets.push(near, far);
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const [type, controller] = [randomUUID(), new AbortController()];
  const cutOff = () => {
    proxy.close();
    for (const socket of sockets) socket.destroy();
    t.mock.timers.enable({ apis: ["setTimeout"] });
    controller.abort();
    t.mock.timers.runAll();
    t.mock.timers.reset();
  };
  const worker = new Worker([nodeType(type, cutOff)], { address, onError: () => {} });
  const rejected = assert.rejects(worker.run(controller), UnavailableError);
  await worker.ready;
  await client.submit({ nodes: [{ id: "a", type }] });
  await rejected;
});

test("aborting a worker interrupts its attempts", async (t) => {
  const { id, controller } = await start(t, ({ progress }) => {
    progress();
    return never();
  });
  for await (const _progress of client.watch(id, { kinds: ["node_progress"] })) controller.abort();
  assert.deepEqual((await client.get(id)).nodes.a?.error, {
    kind: ErrorKind.INTERRUPTED,
    reason: "INTERRUPTED",
    message: "the worker shut down",
    originNode: "",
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
