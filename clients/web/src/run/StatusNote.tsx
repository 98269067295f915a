import { counted, duration, millis } from "../format";
import { WaitKind } from "../gen/dagwire/v1/events_pb";
import { hasEnded } from "../status";
import { Note } from "../ui/notices";
import { FailureText, NodeLinks } from "./details";
import type { ChildGroup } from "./group";
import type { Run } from "./model";
import type { RunNode } from "./node";

interface Props {
  run: Run;
  node: RunNode;
  group: ChildGroup;
  now: number;
}

/** Says why a node is where it is: what it waits for, why it was skipped, how it failed. */
export function StatusNote(props: Props) {
  const { run, node } = props;
  const { skip, error, supplied } = node.state;
  const cause = skip?.causeNode && run.nodes.get(skip.causeNode);
  const wait = waitOf(props);
  if (!(skip || error || supplied || wait)) return null;
  return (
    <Note status={node.status}>
      {skip && <p>Skipped: {skip.message}</p>}
      {cause && <NodeLinks nodes={[cause]} />}
      {supplied && <p>It did not run: its output was supplied, or reused from an earlier run.</p>}
      {wait && <p>{wait.text}</p>}
      {wait?.nodes && <NodeLinks nodes={wait.nodes} />}
      {error && <FailureText {...error} />}
    </Note>
  );
}

const unended = (nodes: readonly RunNode[]) => nodes.filter(({ status }) => !hasEnded(status));

function waitOf({ run, node, group, now }: Props): { text: string; nodes?: RunNode[] } | undefined {
  const { queued, progress } = node.state;
  if (hasEnded(node.status)) return undefined;
  if (node.status === "running") return progress?.message ? { text: progress.message } : undefined;
  const left = millis(node.wait?.dueUnixMicros ?? 0n) - now;
  switch (node.wait?.kind) {
    case WaitKind.PERSON:
      return { text: "Waiting for a person to answer." };
    case WaitKind.CHILDREN:
      return { text: "Waiting for its children:", nodes: unended(node.children) };
    case WaitKind.TIMER:
      return { text: `Waiting for its timer: ${duration(Math.max(0, left))} left.` };
    case WaitKind.BACKOFF:
      // Once it is due, the next attempt queues as a first one does.
      if (left > 0) return { text: `Waiting to try again: ${duration(left)} left.` };
  }
  const upstream = unended(group.before(node));
  if (upstream.length) {
    return { text: `Waiting for ${counted(upstream.length, "earlier node")}:`, nodes: upstream };
  }
  if (run.status === "paused") return { text: "Waiting for the run to be resumed." };
  if (queued) return { text: `Queued: ${queued}` };
  const maxParallel = node.status === "pending" && node.parent?.maxParallel;
  if (maxParallel) return { text: `Waiting for its turn: max_parallel is ${maxParallel}.` };
  return { text: "Waiting for a free slot." };
}
