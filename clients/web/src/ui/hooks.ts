import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

const TICK_MS = 500;

/** The time, drawn anew as it passes for as long as `ticking`. */
export function useNow(ticking: boolean): number {
  const [, tick] = useState(0);
  useEffect(() => {
    if (!ticking) return;
    const timer = setInterval(() => tick(Date.now()), TICK_MS);
    return () => clearInterval(timer);
  }, [ticking]);
  return Date.now();
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Dagwire`;
  }, [title]);
}

/** Takes the focus if nothing has it, as when the element that had it has just been replaced. */
export function useLooseFocus(element: RefObject<HTMLElement | null>) {
  useLayoutEffect(() => {
    if (document.activeElement !== document.body) return;
    element.current?.focus({ preventScroll: true, focusVisible: false });
  }, []);
}

/** Text that outlasts the view, and a reload. */
export function useStored(storage: Storage, name: string, initial = "") {
  const key = `dagwire.${name}`;
  const [text, setText] = useState(() => storage.getItem(key) ?? initial);
  function store(changed: string) {
    setText(changed);
    try {
      storage.setItem(key, changed);
    } catch {
      storage.removeItem(key); // Over the browser's quota: better nothing than an older text.
    }
  }
  return [text, store] as const;
}
