import { Code } from "@connectrpc/connect";
import { useRef, useState } from "preact/hooks";
import { engine, hasCode } from "../api/engine";
import { useRepeating } from "../api/polling";
import { readRun } from "./document";
import { edgesOf } from "./edges";
import { Run } from "./model";

/** However fast events come, the page is drawn no more often than this. */
const DRAW_MS = 80;

/**
 * Reads a run's log and follows it. A broken stream resumes after the last event seen. So does one
 * that ended with the run, since a retry can add events.
 */
export function useRun(runId: string) {
  const [shown, show] = useState<{ run?: Run }>({});
  const known = useRef<{ run: Run; historyEnd: bigint } | null>(null);
  const drawing = useRef(false);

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
      const { run: summary, document, lastSequence } = await readRun(runId, signal);
      if (!summary) return;
      known.current = { run: new Run(summary, document), historyEnd: lastSequence };
    }
    const { run, historyEnd } = known.current;
    const request = { runId, afterSequence: run.sequence };
    for await (const { events } of engine.watchEvents(request, { signal })) {
      for (const event of events) {
        const listed = edgesOf(event, signal);
        const edges = Array.isArray(listed) ? listed : await listed;
        if (event.sequence > run.sequence) run.apply(event, edges);
      }
      recovered();
      // A response without events is a heartbeat.
      if (events.length && run.sequence >= historyEnd) drawSoon(run);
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
