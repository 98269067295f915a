import assert from "node:assert/strict";
import { test } from "node:test";
import { Result, Update, WorkResponse } from "../src/generated/dagwire/v1/worker.js";
import { Ledger } from "../src/worker/ledger.js";

const idOf = (nodeId: string) => ({ runId: "run", nodeId, attempt: 1, sequence: 1 });
const nodesOf = (entries: (Result | Update)[]) => entries.map(({ id }) => id?.nodeId);

test("a new stream repeats the results that were not acknowledged, and no update", () => {
  const ledger = new Ledger();
  const [a, b, running] = [idOf("a"), idOf("b"), idOf("running")];
  ledger.take(WorkResponse.create({ assignments: [{ id: a }, { id: b }, { id: running }] }));
  ledger.addUpdate(Update.create({ id: b }));
  for (const id of [a, b]) ledger.addResult(Result.create({ id }));
  ledger.nextRequest();
  ledger.take(WorkResponse.create({ acknowledgements: [{ id: a }] }));

  ledger.rewind();
  const { updates, results } = ledger.nextRequest();
  assert.deepEqual([nodesOf(updates), nodesOf(results), ledger.held], [[], ["b"], [b, running]]);
});

test("only an attempt's latest total is sent, and again on a new stream", () => {
  const ledger = new Ledger();
  const sent = () => ledger.nextRequest().updates.map(({ kind }) => kind?.value);
  const total = (cost: number) => ({ inputTokens: 0, outputTokens: 0, cost });
  for (const cost of [1, 2]) {
    ledger.addUpdate({ id: idOf("a"), kind: { $case: "usage", value: total(cost) } });
  }
  assert.deepEqual([sent(), sent()], [[total(2)], []]);
  ledger.rewind();
  assert.deepEqual(sent(), [total(2)]);
});

test("results share a message, except one that is too large to", () => {
  const ledger = new Ledger();
  for (const [nodeId, bytes] of Object.entries({ a: 1, b: 1, large: 2 ** 21, c: 1 })) {
    ledger.addResult(Result.create({ id: idOf(nodeId), outputJson: new Uint8Array(bytes) }));
  }
  const messages = [];
  while (ledger.hasUnsent) messages.push(nodesOf(ledger.nextRequest().results));
  assert.deepEqual(messages, [["a", "b"], ["large"], ["c"]]);
});
