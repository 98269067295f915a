import { useEffect, useState } from "preact/hooks";
import { allPages, engine, isLost } from "../api/engine";
import { useTries } from "../api/polling";
import type { Fault, LayerNode } from "../gen/dagwire/v1/engine_pb";
import { Outcome } from "../gen/dagwire/v1/graph_pb";
import type { LoggedEdge } from "../run/edges";
import { ChildGroup } from "../run/group";
import { RunNode } from "../run/node";

const TYPING_PAUSE_MS = 300;

interface Validation {
  faults?: Fault[];
  faultCount?: number;
  /** The last graph that was valid. */
  preview?: ChildGroup;
  error?: unknown;
}

const OUTCOMES: Partial<Record<Outcome, LoggedEdge["on"]>> = {
  [Outcome.FAILED]: "failed",
  [Outcome.REJECTED]: "rejected",
};

function previewOf({ id, type, label, predecessors, conditionalEdges }: LayerNode): RunNode {
  const node = new RunNode(id, type, label);
  node.incoming = predecessors.flatMap((source): LoggedEdge[] => {
    const edges = conditionalEdges.filter((edge) => edge.source === source);
    if (!edges.length) return [{ source, target: id }];
    return edges.map(({ condition, on }) => ({ source, target: id, condition, on: OUTCOMES[on] }));
  });
  return node;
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
      return {
        faults: [],
        preview: new ChildGroup(layers.flatMap((layer) => layer.nodes.map(previewOf))),
      };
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
