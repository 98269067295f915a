/** Serves a node type, runs a graph that uses it, and shows the run as it goes. */

import { Client, nodeType, Worker } from "dagwire";

const countWords = nodeType<{ text: string }>(
  "count_words",
  ({ params }) => params.text.split(/\s+/).length,
  {
    idempotent: true,
    paramsSchema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
  },
);

const graph = `
nodes:
  - {id: count, type: count_words, for_each: input.lines, params: {text: "\${{ item }}"}}
output: {words: "\${{ nodes.count.output }}"}
`;

const worker = new Worker([countWords]);
const serving = worker.run();
await Promise.race([worker.ready, serving]);

const client = new Client();
const { id } = await client.submit(graph, { input: { lines: ["plans are data", "run them"] } });
for await (const event of client.watch(id)) {
  if (event.kind === "node_completed") console.log(event.nodeId, event.output);
}
console.log((await client.get(id)).output);

client.close();
worker.drain();
await serving;
