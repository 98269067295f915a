/** A run's state, built from its events. Each event says which status it leaves. */
import { millis } from "../format";
import type { RunSummary } from "../gen/dagwire/v1/engine_pb";
import type { NodeOutput, Usage, WorkflowEvent } from "../gen/dagwire/v1/events_pb";
import {
  hasEnded,
  type NodeStatusName,
  nodeStatusName,
  type RunStatusName,
  runStatusName,
} from "../status";
import type { GraphDocument, NodeSpec } from "./document";
import type { LoggedEdge } from "./edges";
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
  /** The server has replaced a secret in the document. */
  masked = false;

  constructor(
    readonly summary: RunSummary,
    public document: GraphDocument,
  ) {
    this.id = summary.runId;
    this.start = millis(summary.startUnixMicros);
    this.add(this.root, document.nodes ?? [], []);
  }

  /** `edges` are those that the event lists. */
  apply(event: WorkflowEvent, edges: LoggedEdge[]) {
    this.sequence = event.sequence;
    this.lastTime = millis(event.timeUnixMicros);
    const node = this.nodes.get(event.nodeId);
    if (!node) return;
    const { kind } = event;
    if (kind.case === "workflowStarted" || kind.case === "graphExtended") {
      this.masked ||= kind.value.masked;
      this.add(node, kind.case === "graphExtended" ? kind.value.nodes : [], edges);
    }
    if (node === this.root) this.applyToRun(event);
    else this.applyToNode(node, event);
  }

  private applyToRun({ kind, status }: WorkflowEvent) {
    if (status.case === "runStatus") this.status = runStatusName(status.value);
    this.end = hasEnded(this.status) ? (this.end ?? this.lastTime) : undefined;
    switch (kind.case) {
      case "workflowPaused":
        this.pauseReason = kind.value.message;
        break;
      case "workflowStopping":
        this.error = kind.value.error;
        break;
      case "workflowCompleted": {
        const { outputJson, storedOutput, masked } = kind.value;
        this.output = { text: outputJson, stored: storedOutput, masked };
        this.error = undefined;
        break;
      }
      case "workflowFailed":
        this.failedNode = kind.value.failedNode;
        this.error = kind.value.error;
        break;
      case "workflowCancelled":
        this.error = kind.value;
        break;
      case "workflowRetried":
        this.error = this.output = undefined;
        this.failedNode = "";
    }
  }

  private applyToNode(node: RunNode, { kind, attempt, status, wait, edgeStates }: WorkflowEvent) {
    if (status.case === "nodeStatus") node.status = nodeStatusName(status.value);
    node.wait = node.status === "waiting" ? (wait ?? node.wait) : undefined;
    if (edgeStates.length) node.edgeStates = edgeStates;
    const { state } = node;
    switch (kind.case) {
      case "nodeQueued":
        state.queued = kind.value.message;
        break;
      case "nodeStarted":
        node.state = { start: state.start ?? this.lastTime };
        node.attempts.push({ number: attempt, start: this.lastTime });
        break;
      case "nodeProgress":
        state.progress = kind.value;
        break;
      case "nodeOutput":
        appendOutput(node, kind.value);
        break;
      case "nodeUsage":
        addUsage(node, kind.value);
        break;
      case "graphExtended":
        node.expansion = kind.value.expansion;
        node.maxParallel = kind.value.maxParallel;
        break;
      case "humanApprovalRequest":
        state.question = kind.value;
        break;
      case "nodeRetrying":
        this.endAttempt(node, kind.value.error, "failed");
        break;
      case "nodeCompleted": {
        const { supplied, failuresJson, storedFailures, masked } = kind.value;
        state.supplied = supplied;
        state.failedItems = { text: failuresJson, stored: storedFailures, masked };
        this.endAttempt(node);
        break;
      }
      case "nodeFailed":
        this.endAttempt(node, kind.value.error);
        break;
      case "nodeCancelled":
        this.endAttempt(node, kind.value);
        break;
      case "nodeSkipped":
        state.skip = kind.value;
        this.endAttempt(node);
        break;
      case "nodeReset":
        node.state = {};
        node.edgeStates = edgeStates;
        if (kind.value.dropsChildren) this.dropChildren(node);
    }
    if (kind.case === "nodeCompleted" || kind.case === "nodeFailed") {
      const { outputJson, storedOutput, metadataJson, masked } = kind.value;
      state.output = { text: outputJson, stored: storedOutput, masked };
      state.metadata = { text: metadataJson, masked };
    }
  }

  /** The document of an open run already has the nodes that earlier events added. */
  private add(parent: RunNode, nodes: NodeSpec[], edges: LoggedEdge[]) {
    const added = nodes
      .filter(({ id }) => !this.nodes.has(id))
      .map(({ id, type, label }) => new RunNode(id, type, label, parent));
    for (const node of added) this.nodes.set(node.id, node);
    for (const [id, incoming] of Map.groupBy(edges, (edge) => edge.target)) {
      const target = this.nodes.get(id);
      if (target) target.incoming = incoming;
    }
    parent.children = parent.children.concat(added);
  }

  private dropChildren(parent: RunNode) {
    for (const child of parent.children) {
      this.dropChildren(child);
      this.nodes.delete(child.id);
    }
    parent.children = [];
  }

  private endAttempt(node: RunNode, error?: Failure, status: NodeStatusName = node.status) {
    const { state } = node;
    const attempt = node.attempts.at(-1);
    if (attempt && !attempt.end) Object.assign(attempt, { end: this.lastTime, status });
    state.error = error;
    state.question = state.progress = state.queued = undefined;
    if (!hasEnded(node.status)) return;
    state.end = this.lastTime;
    state.endSequence = Number(this.sequence);
  }
}

function appendOutput({ state }: RunNode, { channel, text }: NodeOutput) {
  state.streams ??= new Map();
  const before = state.streams.get(channel);
  const joined = (before?.text ?? "") + text;
  // Each cut copies what is kept, so the text may grow to twice that first.
  const cut = joined.length > 2 * STREAM_CHARS;
  state.streams.set(channel, {
    text: cut ? joined.slice(-STREAM_CHARS) : joined,
    cut: cut || !!before?.cut,
  });
}

function addUsage(node: RunNode, spent: Usage) {
  for (const { usage } of node.lineage) {
    usage.inputTokens += Number(spent.inputTokens);
    usage.outputTokens += Number(spent.outputTokens);
    usage.cost += spent.cost;
  }
}
