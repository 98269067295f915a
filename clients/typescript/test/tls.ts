/** Serves and runs one node with the options in its argument, and prints the run's status. */

import { Client, nodeType, Worker } from "dagwire";

const options = JSON.parse(process.argv[2] ?? "{}");
const worker = new Worker([nodeType("private", () => null)], options);
const serving = worker.run();
await Promise.race([worker.ready, serving]);
const run = await new Client(options).run({ nodes: [{ id: "a", type: "private" }] });
console.log(run.status);
worker.drain();
