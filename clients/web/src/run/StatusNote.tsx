import { counted, duration } from "../format";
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
    <Note status={node.shownStatus}>
      {skip && <p>Skipped: {skip.message}</p>}
      {cause && <NodeLinks nodes={[cause]} />}
      {supplied && <p>It did not run: its output was supplied, or reused from an earlier run.</p>}
      {wait && <p>{wait.text}</p>}
      {wait?.nodes && <NodeLinks nodes={wait.nodes} />}
      {error && <FailureText {...error} />}
    </Note>
  );
}

function waitOf({ run, node, group, now }: Props): { text: string; nodes?: RunNode[] } | undefined {
  const { queued, question, due, error, progress } = node.state;
  if (hasEnded(node.status)) return undefined;
  if (node.status === "running") return progress?.message ? { text: progress.message } : undefined;
  if (question) return { text: "Waiting for a person to answer." };
  if (due && due > now) {
    const what = error ? "Waiting to try again" : "Waiting for its timer";
    return { text: `${what}: ${duration(due - now)} left.` };
  }
  const unended = (nodes: readonly RunNode[]) => nodes.filter(({ status }) => !hasEnded(status));
  if (node.status === "waiting" && !error) {
    const nodes = unended(node.children);
    return nodes.length ? { text: "Waiting for its children:", nodes } : undefined;
  }
  const upstream = unended(group.before(node));
  if (upstream.length) {
    return { text: `Waiting for ${counted(upstream.length, "earlier node")}:`, nodes: upstream };
  }
  if (run.status === "paused") return { text: "Waiting for the run to be resumed." };
  if (queued) return { text: `Queued: ${queued}` };
  const { maxParallel, kind } = group.plan;
  if (maxParallel) return { text: `Waiting for its turn: max_parallel is ${maxParallel}.` };
  return { text: `Waiting for ${kind === "unknown" ? "earlier nodes or " : ""}a free slot.` };
}
