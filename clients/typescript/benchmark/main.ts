/** The program that benchmarks/clients.py times. That file describes its two modes. */

import { createInterface } from "node:readline";
import { Client, type Graph, nodeType, Worker } from "dagwire";

if (process.argv[2] === "worker") {
  const types = [nodeType("remote", async () => null)];
  await new Worker(types, { capacity: Number(process.argv[3]) }).run();
} else {
  const client = new Client();
  const graphs: Graph[] = [];
  for await (const line of createInterface(process.stdin)) {
    if (line.startsWith("{")) graphs.push(JSON.parse(line));
    else client.run(graphs[Number(line)] as Graph).then(({ status }) => console.log(status));
  }
}
