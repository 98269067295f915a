/** The driver of the scenarios in tests/clients, whose README.md has the contract. */

import { createReadStream, createWriteStream, existsSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import * as dagwire from "dagwire";

interface Call {
  op: keyof typeof operations;
  graph: dagwire.Graph;
  input?: object;
  request_id?: string;
  run_id: string;
  node_id: string;
  after?: number;
  reason?: string;
  close?: boolean;
  comment?: string;
  data?: unknown;
  by?: string;
  path: string;
  media_type?: string;
  file: dagwire.FileRef;
}

const client = new dagwire.Client();
let events: AsyncGenerator<dagwire.RunEvent>;

const operations = {
  submit: (call: Call) => client.submit(call.graph, { ...call, requestId: call.request_id }),
  run: (call: Call) => client.run(call.graph, { ...call, requestId: call.request_id }),
  wait: (call: Call) => client.wait(call.run_id),
  get: (call: Call) => client.get(call.run_id),
  params: (call: Call) => client.params(call.run_id, call.node_id),
  approve: (call: Call) => client.approve(call.run_id, call.node_id, call),
  reject: (call: Call) => client.reject(call.run_id, call.node_id, call),
  extend: (call: Call) => client.extend(call.run_id, call.graph ?? null, call),
  cancel: (call: Call) =>
    call.node_id
      ? client.cancelNode(call.run_id, call.node_id, call)
      : client.cancel(call.run_id, call),
  async validate(call: Call) {
    const found = await client.validate(call.graph);
    return { ...found, layers: found.layers.map((layer) => layer.map((node) => node.id)) };
  },
  async watch(call: Call) {
    await events?.return(null);
    events = client.watch(call.run_id, call);
  },
  next: async () => (await events.next()).value,
  approvals: (call: Call) => Array.fromAsync(client.approvals({ runId: call.run_id })),
  upload: (call: Call) =>
    client.upload(createReadStream(call.path), { mediaType: call.media_type }),
  download: (call: Call) => pipeline(client.download(call.file), createWriteStream(call.path)),
};

function snakeCase(name: string): string {
  return name.replace(/(?<=.)[A-Z]/g, "_$&").toLowerCase();
}

function withSnakeCaseKeys(result: unknown): unknown {
  if (Array.isArray(result)) return result.map(withSnakeCaseKeys);
  if (typeof result !== "object" || result === null) return result ?? null;
  return Object.fromEntries(Object.entries(result).map(([key, value]) => [snakeCase(key), value]));
}

function describe(error: unknown) {
  if (!(error instanceof dagwire.DagwireError)) throw error;
  return { ...error, type: snakeCase(error.name.replace(/Error$/, "")), message: error.message };
}

async function serveCalls() {
  for await (const line of createInterface(process.stdin)) {
    const call = dagwire.parseJson(line) as unknown as Call;
    const answer = await operations[call.op](call).then(
      (result) => ({ result: withSnakeCaseKeys(result) }),
      (error) => ({ error: describe(error) }),
    );
    console.log(dagwire.stringifyJson(answer));
  }
  client.close();
}

const { nodeType } = dagwire;
const types = [
  nodeType("echo", ({ params }) => params),
  nodeType("context", ({ runId, nodeId, attempt, key, inputs, ...context }) => {
    context.progress(0.5, "half");
    context.stream("one");
    context.stream("two", "notes");
    context.metadata.seen = true;
    context.spend({ inputTokens: 3, outputTokens: 4 });
    return { run_id: runId, node_id: nodeId, attempt, key, inputs };
  }),
  nodeType<{ times: number; permanent?: boolean; reason?: string }>(
    "fail",
    ({ params, attempt }) => {
      if (attempt > params.times) return attempt;
      const terms = {
        reason: params.reason ?? "REFUSED",
        output: { left: 1 },
        retryable: !params.permanent,
      };
      throw new dagwire.NodeError("told to fail", terms);
    },
  ),
  nodeType("crash", () => {
    throw new Error("boom");
  }),
  nodeType<{ size: number }>("big", ({ params }) => "x".repeat(params.size), {
    paramsSchema: { type: "object", properties: { size: { type: "integer" } }, required: ["size"] },
  }),
  nodeType<{ path: string }>("hold", async ({ params, attempt, signal, spend, stream }) => {
    spend({ cost: 1 });
    stream("holding");
    signal.addEventListener("abort", () => {
      spend({ cost: 2 });
      writeFileSync(`${params.path}.stopped`, "");
    });
    while (!existsSync(params.path)) await sleep(10, undefined, { signal });
    return attempt;
  }),
  nodeType<{ file: dagwire.FileRef }>("copy", ({ params, open, save }) =>
    save(open(params.file), { mediaType: "application/x-copy" }),
  ),
  nodeType<{ ms: number }>("burn", ({ params, attempt }) => {
    for (const end = performance.now() + params.ms; performance.now() < end;);
    return attempt;
  }),
];

async function work(capacity: number) {
  const prefixed = types.map((type) => ({ ...type, name: process.env.TYPE_PREFIX + type.name }));
  const worker = new dagwire.Worker(prefixed, { capacity, health: process.env.DAGWIRE_HEALTH });
  process.once("SIGTERM", () => worker.drain());
  await worker.run();
}

const [mode, capacity] = process.argv.slice(2);
await (mode === "worker" ? work(Number(capacity)) : serveCalls());
