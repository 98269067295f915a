const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 1000;
/** A call that lasted this long before it failed met a new outage, not the last one again. */
export const RECOVERED_MS = 10_000;

/** The pause before the next attempt, after this many failures in a row. */
export function backoffMs(failures: number): number {
  const delay = Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), LONGEST_DELAY_MS);
  return (delay * (1 + Math.random())) / 2;
}
