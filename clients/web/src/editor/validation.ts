import { useEffect, useState } from "preact/hooks";
import { allPages, engine, isLost } from "../api/engine";
import { useTries } from "../api/polling";
import type { Fault, LayerNode } from "../gen/dagwire/v1/engine_pb";
import { Outcome } from "../gen/dagwire/v1/graph_pb";
import { Family, type Link } from "../run/family";
import { RunNode } from "../run/node";
import { UNKNOWN_PLAN } from "../run/plan";

const TYPING_PAUSE_MS = 300;

interface Verdict {
  faults?: Fault[];
  faultCount?: number;
  /** The last graph that was valid. */
  preview?: Family;
  error?: unknown;
}

function previewOf(described: LayerNode[]): Family {
  const nodes = new Map(described.map(({ id, type, label }) => [id, new RunNode(id, type, label)]));
  const links = described.flatMap(({ id, predecessors, conditionalEdges }) =>
    predecessors.flatMap((name): Link[] => {
      const ends = { source: nodes.get(name) as RunNode, target: nodes.get(id) as RunNode };
      const edges = conditionalEdges.filter((edge) => edge.source === name);
      if (!edges.length) return [ends];
      return edges.map(({ condition, on }) => ({
        ...ends,
        condition,
        on: Outcome[on].toLowerCase() as Link["on"],
      }));
    }),
  );
  return new Family([...nodes.values()], UNKNOWN_PLAN, links);
}

/** What the server says of a document, asked whenever the typing pauses. */
export function useVerdict(document: string, inputJson: string): Verdict {
  const [verdict, setVerdict] = useState<Verdict>({});
  const tries = useTries(isLost(verdict.error));
  useEffect(() => {
    const stop = new AbortController();
    const source = { case: "document", value: document } as const;
    const validate = (pageToken: string) =>
      engine.validateGraph({ source, inputJson, pageToken }, { signal: stop.signal });

    async function judge(): Promise<Verdict> {
      const first = await validate("");
      if (!first.valid) return { faults: first.faults, faultCount: first.faultCount };
      const pages = await allPages(async (pageToken) => (pageToken ? validate(pageToken) : first));
      const layers = pages.flatMap((page) => page.layers);
      return { faults: [], preview: previewOf(layers.flatMap((layer) => layer.nodes)) };
    }

    const timer = setTimeout(async () => {
      const latest = await judge().catch((error) => ({ error }));
      if (!stop.signal.aborted) setVerdict(({ preview }) => ({ preview, ...latest }));
    }, TYPING_PAUSE_MS);
    return () => {
      clearTimeout(timer);
      stop.abort();
    };
  }, [document, inputJson, tries]);
  return verdict;
}
