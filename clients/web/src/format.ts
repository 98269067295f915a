/** Numbers and times as people read them. Times are in milliseconds throughout the page. */

export const millis = (unixMicros: bigint) => Number(unixMicros) / 1000;

const whole = new Intl.NumberFormat("en");
export const count = (n: number | bigint) => whole.format(n);

export const counted = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

const money = new Intl.NumberFormat("en", {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});
export const cost = (amount: number) => money.format(amount);

export function duration(ms: number): string {
  if (ms < 1) return ms > 0 ? "<1 ms" : "0 ms";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 2 : 1))} s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours < 1) return `${minutes} min ${seconds % 60} s`;
  return hours < 24
    ? `${hours} h ${minutes % 60} min`
    : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

const dateAndTime = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});
export const moment = (ms: number) => dateAndTime.format(ms);

export function size(bytes: number): string {
  return bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it looks for.
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~]?)/g;
/** Without a terminal's colours and other codes, even one that a stream has only begun. */
export const plain = (text: string) => text.replace(TERMINAL_CODE, "");

export const capitalised = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
