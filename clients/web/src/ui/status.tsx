import { capitalised, count } from "../format";
import { countByStatus, type RunNode } from "../run/node";
import { NODE_STATUSES, type Status } from "../status";

/** Each status has a shape of its own, so that colour is never the only sign. */
const MARKS: Record<Status, string> = {
  pending: "",
  running: "M8 1.75A6.25 6.25 0 0 1 14.25 8",
  waiting: "M8 4.75V8l2 1.5",
  paused: "M6.5 5.75v4.5m3-4.5v4.5",
  completed: "m5.25 8.25 1.9 1.9 3.6-4",
  failed: "m5.75 5.75 4.5 4.5m0-4.5-4.5 4.5",
  skipped: "M5.5 8h5",
  cancelled: "m3.75 12.25 8.5-8.5",
};

export function StatusIcon({ status }: { status: Status }) {
  return (
    <svg class="icon status-icon" data-status={status} viewBox="0 0 16 16" aria-hidden="true">
      <circle cx="8" cy="8" r="6.25" />
      <path d={MARKS[status]} />
    </svg>
  );
}

export function StatusBadge({ status, text }: { status: Status; text?: string }) {
  return (
    <span class="badge" data-status={status}>
      <StatusIcon status={status} />
      {text ?? capitalised(status)}
    </span>
  );
}

/** How many of the nodes have each status: a bar and, with `legend`, the numbers. */
export function StatusBar({ nodes, legend }: { nodes: readonly RunNode[]; legend?: boolean }) {
  const counts = countByStatus(nodes);
  const present = NODE_STATUSES.filter((status) => counts.has(status));
  return (
    <>
      <div class="status-bar">
        {present.map((status) => (
          <i key={status} data-status={status} style={{ flexGrow: counts.get(status) }} />
        ))}
      </div>
      {legend && (
        <ul class="legend">
          {present.map((status) => (
            <li key={status}>
              <StatusIcon status={status} />
              {count(counts.get(status) ?? 0)} {status}
            </li>
          ))}
        </ul>
      )}
    </>
  );
}
