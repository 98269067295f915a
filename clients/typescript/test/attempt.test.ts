import assert from "node:assert/strict";
import { test } from "node:test";
import { Assignment, Welcome } from "../src/generated/dagwire/v1/worker.js";
import { Attempt } from "../src/worker/attempt.js";
import type { ToStream } from "../src/worker/messages.js";

async function tracebackOf(handler: () => unknown): Promise<string | undefined> {
  const id = { runId: "run", nodeId: "a", attempt: 1 };
  const assignment = Assignment.fromPartial({ id, paramsJson: Buffer.from("{}") });
  let traceback: string | undefined;
  const send = (message: ToStream) => {
    if (message.kind === "result") traceback = message.result.failure?.traceback;
  };
  const attempt = new Attempt(assignment, Welcome.fromPartial({}), send, assert.fail);
  await attempt.run(handler, () => {});
  return traceback;
}

test("a failure carries the stack of the error that was thrown", async () => {
  const traceback = await tracebackOf(function explode() {
    throw new RangeError("too far");
  });
  assert.match(String(traceback), /^RangeError: too far\n +at explode/);
  assert.equal(await tracebackOf(() => Promise.reject("not an error")), "");
});
