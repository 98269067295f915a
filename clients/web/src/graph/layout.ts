import type { Layout, LayoutRequest } from "./geometry";

let running: { worker: Worker; failure: Promise<never> } | undefined;

function start() {
  const worker = new Worker("layout.js", { type: "module" });
  // As when its script could not be fetched. The next request starts another.
  const failure = new Promise<never>((_, reject) => {
    worker.onerror = () => {
      worker.terminate();
      running = undefined;
      reject(new Error("The graph could not be laid out. Trying again…"));
    };
  });
  return { worker, failure };
}

/** Asks the page's one layout worker. */
export function layOut(request: LayoutRequest): Promise<Layout> {
  running ??= start();
  const { port1, port2 } = new MessageChannel();
  running.worker.postMessage(request, [port2]);
  const reply = new Promise<Layout>((resolve) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      resolve(data);
    };
  });
  return Promise.race([reply, running.failure]);
}
