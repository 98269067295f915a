import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";
import { Client, InvalidRequestError, rpc, UnavailableError } from "dagwire";

const client = new Client();
after(() => client.close());

const endless = { nodes: [{ id: "a", type: "sleep", params: { duration_ms: 86_400_000 } }] };

test("an abort ends a call and a watch with its reason, and the run goes on", async () => {
  const requestId = randomUUID();
  const { id } = await client.submit(endless, { requestId });
  const controller = new AbortController();
  const { signal } = controller;
  const events = client.watch(id, { signal, kinds: ["node_started"] });
  await events.next();
  const waits = [events.next(), client.run(endless, { requestId, signal })];
  const reason = new Error("enough");
  controller.abort(reason);
  await Promise.all(waits.map((waiting) => assert.rejects(waiting, reason)));
  assert.equal((await client.get(id)).status, "running");
});

test("closing ends the calls that are under way", async () => {
  const own = new Client();
  const events = own.watch((await own.submit(endless)).id, { kinds: ["node_started"] });
  await events.next();
  const waits = [events.next(), own.run(endless)];
  own.close();
  await Promise.all(waits.map((waiting) => assert.rejects(waiting, { reason: "CLIENT_CLOSED" })));
});

test("a server that was never reached is reported without waiting for it", async () => {
  const own = new Client({ address: `unix:${process.env.XDG_DATA_HOME}/absent`, retryForMs: 1e9 });
  await assert.rejects(own.get("any"), UnavailableError);
  own.close();
});

test("an empty run id never means all runs", () => {
  assert.throws(() => client.watch(""), InvalidRequestError);
});

test("watchAll follows the runs that match", async () => {
  const labels = { test: randomUUID() };
  const { id } = await client.run({ labels, nodes: [{ id: "a", type: "noop" }] });
  const events = client.watchAll({ labels, fromStart: true });
  const { value: first } = await events.next();
  await events.return(null);
  assert.deepEqual(
    [first.runId, first.kind, first.labels.test],
    [id, "workflow_started", labels.test],
  );
});

test("call reaches the other RPCs, and a saved graph runs", async () => {
  const source = { $case: "document", value: "nodes: [{id: __proto__, type: noop}]" } as const;
  const { version } = await client.call(rpc.saveTemplate, { name: "saved", source });
  const { id } = await client.run({ template: "saved", version });
  assert.deepEqual(Object.keys((await client.get(id)).nodes), ["__proto__"]);
});
