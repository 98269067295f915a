import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

const TICK_MS = 500;

/** Gives the time, and renders the component again twice a second while `ticking`. */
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

/** This text is kept across views and reloads. */
export function useStored(storage: Storage, name: string, initial = "") {
  const key = `dagwire.${name}`;
  const [text, setText] = useState(() => storage.getItem(key) ?? initial);
  function store(changed: string) {
    setText(changed);
    try {
      storage.setItem(key, changed);
    } catch {
      storage.removeItem(key); // The text is over the quota, and an older one would mislead.
    }
  }
  return [text, store] as const;
}
