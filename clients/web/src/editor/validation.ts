import { useEffect, useState } from "preact/hooks";
import { allPages, engine, isLost } from "../api/engine";
import { useTries } from "../api/polling";
import type { Fault, LayerNode } from "../gen/dagwire/v1/engine_pb";
import { Outcome } from "../gen/dagwire/v1/graph_pb";
import { ChildGroup, type Edge } from "../run/group";
import { RunNode } from "../run/node";
import { UNKNOWN_PLAN } from "../run/plan";

const TYPING_PAUSE_MS = 300;

interface Validation {
  faults?: Fault[];
  faultCount?: number;
  /** The last graph that was valid. */
  preview?: ChildGroup;
  error?: unknown;
}

function previewOf(described: LayerNode[]): ChildGroup {
  const nodes = new Map(described.map(({ id, type, label }) => [id, new RunNode(id, type, label)]));
  const edges = described.flatMap(({ id, predecessors, conditionalEdges }) =>
    predecessors.flatMap((name): Edge[] => {
      const ends = { source: nodes.get(name) as RunNode, target: nodes.get(id) as RunNode };
      const edges = conditionalEdges.filter((edge) => edge.source === name);
      if (!edges.length) return [ends];
      return edges.map(({ condition, on }) => ({
        ...ends,
        condition,
        on: Outcome[on].toLowerCase() as Edge["on"],
      }));
    }),
  );
  return new ChildGroup([...nodes.values()], UNKNOWN_PLAN, edges);
}

/** What the server says of a document, asked whenever the typing pauses. */
export function useValidation(document: string, inputJson: string): Validation {
  const [validation, setValidation] = useState<Validation>({});
  const tries = useTries(isLost(validation.error));
  useEffect(() => {
    const stop = new AbortController();
    const source = { case: "document", value: document } as const;
    const validate = (pageToken: string) =>
      engine.validateGraph({ source, inputJson, pageToken }, { signal: stop.signal });

    async function check(): Promise<Validation> {
      const first = await validate("");
      if (!first.valid) return { faults: first.faults, faultCount: first.faultCount };
      const pages = await allPages(async (pageToken) => (pageToken ? validate(pageToken) : first));
      const layers = pages.flatMap((page) => page.layers);
      return { faults: [], preview: previewOf(layers.flatMap((layer) => layer.nodes)) };
    }

    const timer = setTimeout(async () => {
      const latest = await check().catch((error) => ({ error }));
      if (!stop.signal.aborted) setValidation(({ preview }) => ({ preview, ...latest }));
    }, TYPING_PAUSE_MS);
    return () => {
      clearTimeout(timer);
      stop.abort();
    };
  }, [document, inputJson, tries]);
  return validation;
}
