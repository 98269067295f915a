import { href } from "../route";

/** A run's labels. Each leads to the runs that share it. */
export function Labels({ labels }: { labels: Record<string, string> }) {
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return (
    <span class="chips">
      {pairs.sort().map((pair) => (
        <a key={pair} class="chip" title={pair} href={href("runs", { labels: pair })}>
          {pair}
        </a>
      ))}
    </span>
  );
}
