import { count, duration } from "../format";
import { WaitKind } from "../gen/dagwire/v1/events_pb";
import { type Navigation, optionAttributes } from "../run/navigation";
import type { RunNode } from "../run/node";
import { hasEnded } from "../status";
import { Icon } from "../ui/Icon";
import { StatusBar, StatusIcon } from "../ui/status";
import type { PlacedBlock } from "./drawing";
import { placed } from "./geometry";

const WAIT_WORDS: Partial<Record<WaitKind, string>> = {
  [WaitKind.PERSON]: "needs an answer",
  [WaitKind.BACKOFF]: "will retry",
};

function activity({ state, status, wait, type, attempts }: RunNode): string {
  if (state.queued) return "queued";
  const waiting = wait && WAIT_WORDS[wait.kind];
  if (waiting) return waiting;
  if (state.progress?.message) return state.progress.message;
  if (status === "skipped") return "skipped";
  return attempts.length > 1 ? `${type} · attempt ${attempts.length}` : type;
}

/** One node. A parent's children are folded into a bar. */
export function Card({ block, now, selected, select, open }: Navigation & { block: PlacedBlock }) {
  const node = block.nodes[0] as RunNode;
  const { children, state } = node;
  const elapsed = node.elapsed(now);
  const ended = children.filter((child) => hasEnded(child.status)).length;
  const fraction = state.progress?.fraction;
  return (
    // biome-ignore lint/a11y: it is an option of the graph, which takes the keys.
    <div
      {...optionAttributes(node, node === selected)}
      class={children.length ? "card folded" : "card"}
      style={placed(block.box)}
      title={node.id}
      onClick={() => select(node)}
      onDblClick={() => children.length && open(node)}
    >
      <StatusIcon status={node.status} />
      <strong>{node.title}</strong>
      {children.length > 0 && (
        <button
          type="button"
          tabIndex={-1}
          title="Open (Enter)"
          onClick={(event) => {
            event.stopPropagation();
            open(node);
          }}
        >
          {ended < children.length && `${count(ended)}/`}
          {count(children.length)}
          <Icon name="right" />
        </button>
      )}
      <p>
        <span>{activity(node)}</span>
        {elapsed !== undefined && <span>{duration(elapsed)}</span>}
      </p>
      {children.length > 0 && <StatusBar nodes={children} />}
      {fraction !== undefined && (
        <div class="status-bar">
          <i data-status="running" style={{ flex: `0 0 ${fraction * 100}%` }} />
        </div>
      )}
    </div>
  );
}
