/** What a node's panel reads on demand, because the log does not have it. */
import { allPages, engine } from "../api/engine";
import { useFetched } from "../api/polling";
import { type NodeSpec, readRun } from "./document";
import type { Run } from "./model";
import type { RunNode } from "./node";

/** The node's params, item and attempts. They are read again whenever the node moves on. */
export function useNodeDetails(run: Run, node: RunNode) {
  return useFetched(
    async (signal) => {
      const pages = await allPages((pageToken) =>
        engine.getNode({ runId: run.id, nodeId: node.id, pageToken }, { signal }),
      );
      return { ...pages[0], attempts: pages.flatMap((page) => page.attempts) };
    },
    [node, node.status, node.wait?.kind, node.attempts.length, node.state.endSequence],
  );
}

/** A top-level node as it was written. The document is read again if the run has outgrown it. */
export function useNodeSpec(run: Run, node: RunNode): NodeSpec | undefined {
  const find = () => run.document.nodes?.find(({ id }) => id === node.id);
  useFetched(
    async (signal) => {
      if (node.parent !== run.root || find()) return;
      run.document = (await readRun(run.id, signal)).document;
    },
    [node],
  );
  return node.parent === run.root ? find() : undefined;
}
