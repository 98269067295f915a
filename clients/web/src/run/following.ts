import { Code } from "@connectrpc/connect";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { engine, hasCode, isLost } from "../api/engine";
import { useRepeating, useTries } from "../api/polling";
import { readRun } from "./document";
import { ChildGroup } from "./group";
import { Run } from "./model";
import type { RunNode } from "./node";
import { type Plan, planOf, UNKNOWN_PLAN } from "./plan";

/** However fast events come, the page is drawn no more often than this. */
const DRAW_MS = 80;
/** However fast an open run grows, its document is read no more often than this. */
const READ_MS = 1000;

/**
 * Folds a run's log and follows it. A stream that breaks is taken up after the last event seen,
 * and so is one that ended with the run, since a retry can make it go on.
 */
export function useRun(runId: string) {
  const [shown, show] = useState<{ run?: Run }>({});
  const known = useRef<{ run: Run; historyEnd: bigint } | null>(null);
  const drawing = useRef(false);
  const mayRead = useRef(Promise.resolve());

  async function read(signal: AbortSignal) {
    await mayRead.current;
    mayRead.current = new Promise((resolve) => setTimeout(resolve, READ_MS));
    return readRun(runId, signal);
  }

  function drawSoon(run: Run) {
    if (drawing.current) return;
    drawing.current = true;
    setTimeout(() => {
      drawing.current = false;
      show({ run });
    }, DRAW_MS);
  }

  async function follow(signal: AbortSignal, recovered: () => void) {
    if (!known.current) {
      const { run: summary, document, lastSequence } = await read(signal);
      if (!summary) return;
      known.current = { run: new Run(summary, document), historyEnd: lastSequence };
    }
    const { run, historyEnd } = known.current;
    const request = { runId, afterSequence: run.sequence };
    for await (const { events } of engine.watchEvents(request, { signal })) {
      for (const event of events) {
        // The events wait, so that no node is ever drawn without its edges.
        if (run.isOutgrownBy(event)) run.adopt((await read(signal)).document);
        if (event.sequence > run.sequence) run.apply(event);
      }
      recovered();
      if (run.sequence >= historyEnd) drawSoon(run);
    }
  }

  const error = useRepeating(
    (signal, recovered) =>
      follow(signal, recovered).catch((thrown) => {
        // The store was restored to an earlier state.
        if (hasCode(thrown, Code.OutOfRange)) known.current = null;
        throw thrown;
      }),
    [],
  );
  return { run: shown.run, error };
}

/** Undefined while the definition of the parent's children is being read. */
export function useChildGroup(run: Run, parent: RunNode): ChildGroup | undefined {
  const [found, setFound] = useState<{ parent: RunNode; plan: Plan; lost?: boolean }>();
  const tries = useTries(!!found?.lost);
  useEffect(() => {
    let wanted = true;
    planOf(run, parent).then(
      (plan) => wanted && setFound({ parent, plan }),
      (error) => wanted && setFound({ parent, plan: UNKNOWN_PLAN, lost: isLost(error) }),
    );
    return () => {
      wanted = false;
    };
  }, [run.document, parent, parent.children[0], tries]);
  const plan = found?.parent === parent ? found.plan : undefined;
  return useMemo(() => plan && new ChildGroup(parent.children, plan), [plan, parent.children]);
}
