const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 1000;

/** The pause before the next attempt, after this many failures in a row. */
export function backoffMs(failures: number): number {
  const delay = Math.min(FIRST_DELAY_MS * 2 ** (failures - 1), LONGEST_DELAY_MS);
  return (delay * (1 + Math.random())) / 2;
}
