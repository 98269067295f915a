/**
 * Keeps views current. Lists are polled and only an open run is streamed, and a hidden tab does
 * neither, because a browser allows six connections to a host across all of its tabs.
 */

import { useEffect, useState } from "preact/hooks";
import { shared } from "../shared";

const PAUSE_MS = 2000;
const POLL_TIMEOUT_MS = 15_000;

const visible = shared(!document.hidden);
document.addEventListener("visibilitychange", () => {
  visible.value = !document.hidden;
});

const refreshes = shared(0);

/** Starts every repeating task afresh, now. */
export function refresh() {
  refreshes.value++;
}

type Task = (signal: AbortSignal, recovered: () => void) => Promise<void>;

/**
 * Runs a task again a moment after each time it ends, and gives its latest failure: until it ends
 * well, or says that it has recovered.
 */
export function useRepeating(task: Task, inputs: unknown[]) {
  const [error, setError] = useState<unknown>();
  useEffect(() => {
    if (!visible.value) return;
    const stop = new AbortController();
    let timer: number | undefined;
    async function repeat() {
      const failure = await task(stop.signal, () => setError(undefined)).catch(
        (thrown: unknown) => thrown,
      );
      if (stop.signal.aborted) return;
      setError(failure);
      timer = setTimeout(repeat, PAUSE_MS);
    }
    repeat();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [visible.value, refreshes.value, ...inputs]);
  return error;
}

/** A counter that rises every so often while `failed`, so that an effect tries again. */
export function useTries(failed: boolean): number {
  const [tries, setTries] = useState(0);
  useEffect(() => {
    if (!failed) return;
    const timer = setInterval(() => setTries((before) => before + 1), PAUSE_MS);
    return () => clearInterval(timer);
  }, [failed]);
  return tries;
}

export interface Polled<Value> {
  value?: Value;
  error?: unknown;
}

/** Reads once for each change of `inputs`, and again after a failure. The last value stays. */
export function useFetched<Value>(
  read: (signal: AbortSignal) => Promise<Value>,
  inputs: unknown[],
): Polled<Value> {
  const [fetched, setFetched] = useState<Polled<Value>>({});
  const tries = useTries(!!fetched.error);
  useEffect(() => {
    const stop = new AbortController();
    read(stop.signal).then(
      (value) => stop.signal.aborted || setFetched({ value }),
      (error) => stop.signal.aborted || setFetched(({ value }) => ({ value, error })),
    );
    return () => stop.abort();
  }, [tries, ...inputs]);
  return fetched;
}

export function usePolled<Value>(
  read: (options: { signal: AbortSignal; timeoutMs: number }) => Promise<Value>,
  inputs: unknown[] = [],
): Polled<Value> {
  const [value, setValue] = useState<Value>();
  const error = useRepeating(async (signal) => {
    setValue(await read({ signal, timeoutMs: POLL_TIMEOUT_MS }));
  }, inputs);
  return { value, error };
}
