import assert from "node:assert/strict";
import { test } from "node:test";
import { Result, Update, WorkResponse } from "../src/generated/dagwire/v1/worker.js";
import { Outbox } from "../src/worker/outbox.js";

const idOf = (nodeId: string) => ({ runId: "run", nodeId, attempt: 1, sequence: 1 });
const nodesOf = (entries: (Result | Update)[]) => entries.map(({ id }) => id?.nodeId);

test("a new stream repeats the results that were not acknowledged, and no update", () => {
  const outbox = new Outbox();
  const [a, b, running] = [idOf("a"), idOf("b"), idOf("running")];
  outbox.take(WorkResponse.create({ assignments: [{ id: a }, { id: b }, { id: running }] }));
  outbox.addUpdate(Update.create({ id: b }));
  for (const id of [a, b]) outbox.addResult(Result.create({ id }));
  outbox.nextRequest();
  outbox.take(WorkResponse.create({ acknowledgements: [{ id: a }] }));

  outbox.rewind();
  const { updates, results } = outbox.nextRequest();
  assert.deepEqual([nodesOf(updates), nodesOf(results), outbox.held], [[], ["b"], [b, running]]);
});

test("only an attempt's latest total is sent, and again on a new stream", () => {
  const outbox = new Outbox();
  const sent = () => outbox.nextRequest().updates.map(({ kind }) => kind?.value);
  const total = (cost: number) => ({ inputTokens: 0, outputTokens: 0, cost });
  for (const cost of [1, 2]) {
    outbox.addUpdate({ id: idOf("a"), kind: { $case: "usage", value: total(cost) } });
  }
  assert.deepEqual([sent(), sent()], [[total(2)], []]);
  outbox.rewind();
  assert.deepEqual(sent(), [total(2)]);
});

test("results share a message, except one that is too large to", () => {
  const outbox = new Outbox();
  for (const [nodeId, bytes] of Object.entries({ a: 1, b: 1, large: 2 ** 21, c: 1 })) {
    outbox.addResult(Result.create({ id: idOf(nodeId), outputJson: new Uint8Array(bytes) }));
  }
  const messages = [];
  while (outbox.hasUnsent) messages.push(nodesOf(outbox.nextRequest().results));
  assert.deepEqual(messages, [["a", "b"], ["large"], ["c"]]);
});
