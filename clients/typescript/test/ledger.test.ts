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

test("results share a message, except one that is too large to", () => {
  const ledger = new Ledger();
  for (const [nodeId, bytes] of Object.entries({ a: 1, b: 1, large: 2 ** 21, c: 1 })) {
    ledger.addResult(Result.create({ id: idOf(nodeId), outputJson: new Uint8Array(bytes) }));
  }
  const messages = [];
  while (ledger.hasUnsent) messages.push(nodesOf(ledger.nextRequest().results));
  assert.deepEqual(messages, [["a", "b"], ["large"], ["c"]]);
});
