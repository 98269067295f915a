/** A run's state: the fold of its events. */
import { millis } from "../format";
import type { RunSummary } from "../gen/dagwire/v1/engine_pb";
import type { NewNode, NodeOutput, Usage, WorkflowEvent } from "../gen/dagwire/v1/events_pb";
import { hasEnded, type NodeStatusName, type RunStatusName } from "../status";
import type { GraphDocument } from "./document";
import { type Failure, RunNode, type Value } from "./node";

/** How much of the end of each stream is kept. */
const STREAM_CHARS = 30_000;

export class Run {
  readonly root = new RunNode("", "graph");
  readonly nodes = new Map([["", this.root]]);
  readonly id: string;
  readonly start: number;
  sequence = 0n;
  lastTime = 0;
  status: RunStatusName = "running";
  end?: number;
  output?: Value;
  /** Why it failed, was cancelled or is stopping. */
  error?: Failure;
  failedNode = "";
  pauseReason = "";

  constructor(
    readonly summary: RunSummary,
    public document: GraphDocument,
  ) {
    this.id = summary.runId;
    this.start = millis(summary.startUnixMicros);
    this.adopt(document);
  }

  adopt(document: GraphDocument) {
    this.document = document;
    this.add(this.root, document.nodes ?? []);
  }

  /** The event gives an open run nodes that `document` does not have. */
  isOutgrownBy({ nodeId, kind }: WorkflowEvent): boolean {
    if (nodeId || kind.case !== "graphExtended") return false;
    return kind.value.nodes.some(({ id }) => !this.nodes.has(id));
  }

  apply(event: WorkflowEvent) {
    this.sequence = event.sequence;
    this.lastTime = millis(event.timeUnixMicros);
    const node = this.nodes.get(event.nodeId);
    if (node === this.root) this.applyToRun(event);
    else if (node) this.applyToNode(node, event);
  }

  private applyToRun({ kind }: WorkflowEvent) {
    switch (kind.case) {
      case "workflowPaused":
        this.status = kind.value.requested ? "paused" : "waiting";
        this.pauseReason = kind.value.message;
        break;
      case "workflowResumed":
        this.status = "running";
        break;
      case "workflowStopping":
        this.error = kind.value.error;
        break;
      case "workflowCompleted":
        this.output = { text: kind.value.outputJson, stored: kind.value.storedOutput };
        this.finish("completed");
        break;
      case "workflowFailed":
        this.failedNode = kind.value.failedNode;
        this.finish("failed", kind.value.error);
        break;
      case "workflowCancelled":
        this.finish("cancelled", { reason: "CANCELLED", message: kind.value.message });
        break;
      case "workflowRetried":
        this.status = "running";
        this.end = this.error = this.output = undefined;
        this.failedNode = "";
    }
  }

  private applyToNode(node: RunNode, { kind, attempt }: WorkflowEvent) {
    const { state } = node;
    switch (kind.case) {
      case "nodeQueued":
        state.queued = kind.value.message;
        break;
      case "nodeStarted": {
        const due = millis(kind.value.dueUnixMicros) || undefined;
        node.state = { start: state.start ?? this.lastTime, due };
        node.attempts.push({
          number: attempt,
          start: this.lastTime,
          workerId: kind.value.workerId,
        });
        node.status = due || node.children.length ? "waiting" : "running";
        break;
      }
      case "nodeProgress":
        state.progress = kind.value;
        break;
      case "nodeOutput":
        stream(node, kind.value);
        break;
      case "nodeUsage":
        spend(node, kind.value);
        break;
      case "graphExtended":
        this.add(node, kind.value.nodes);
        node.status = "waiting";
        break;
      case "humanApprovalRequest":
        state.question = kind.value;
        node.status = "waiting";
        break;
      case "nodeRetrying":
        state.due = millis(kind.value.dueUnixMicros);
        this.endAttempt(node, "waiting", kind.value.error);
        break;
      case "nodeCompleted":
        state.supplied = kind.value.supplied;
        state.failedItems = { text: kind.value.failuresJson, stored: kind.value.storedFailures };
        this.endAttempt(node, "completed");
        break;
      case "nodeFailed":
        this.endAttempt(node, "failed", kind.value.error);
        break;
      case "nodeCancelled":
        this.endAttempt(node, "cancelled", { reason: "CANCELLED", message: kind.value.message });
        break;
      case "nodeSkipped":
        state.skip = kind.value;
        this.endAttempt(node, "skipped");
        break;
      case "nodeReset":
        node.status = "pending";
        node.state = {};
        if (kind.value.dropsChildren) this.dropChildren(node);
    }
    if (kind.case === "nodeCompleted" || kind.case === "nodeFailed") {
      state.output = { text: kind.value.outputJson, stored: kind.value.storedOutput };
      state.metadata = kind.value.metadataJson;
    }
  }

  private add(parent: RunNode, nodes: (Pick<NewNode, "id" | "type"> & { label?: string })[]) {
    const added = nodes
      .filter(({ id }) => !this.nodes.has(id))
      .map(({ id, type, label }) => new RunNode(id, type, label, parent, Number(this.sequence)));
    for (const node of added) this.nodes.set(node.id, node);
    if (added.length) parent.children = parent.children.concat(added);
  }

  private dropChildren(parent: RunNode) {
    for (const child of parent.children) {
      this.dropChildren(child);
      this.nodes.delete(child.id);
    }
    parent.children = [];
  }

  private endAttempt(node: RunNode, status: NodeStatusName, error?: Failure) {
    const attempt = node.attempts.at(-1);
    if (attempt && !attempt.end) Object.assign(attempt, { end: this.lastTime, error });
    node.status = status;
    node.state.error = error;
    node.state.question = node.state.progress = node.state.queued = undefined;
    if (!hasEnded(status)) return;
    node.state.end = this.lastTime;
    node.state.endSequence = Number(this.sequence);
  }

  private finish(status: RunStatusName, error?: Failure) {
    this.status = status;
    this.error = error;
    this.end = this.lastTime;
  }
}

function stream({ state }: RunNode, { channel, text }: NodeOutput) {
  state.streams ??= new Map();
  const before = state.streams.get(channel);
  const joined = (before?.text ?? "") + text;
  // Cut seldom: each cut copies what is kept.
  const cut = joined.length > 2 * STREAM_CHARS;
  state.streams.set(channel, {
    text: cut ? joined.slice(-STREAM_CHARS) : joined,
    cut: cut || !!before?.cut,
  });
}

function spend(node: RunNode, spent: Usage) {
  for (const { usage } of node.lineage) {
    usage.inputTokens += Number(spent.inputTokens);
    usage.outputTokens += Number(spent.outputTokens);
    usage.cost += spent.cost;
  }
}
