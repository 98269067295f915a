import { userInfo } from "node:os";
import { Connection, rpc } from "./connection.js";
import { type EndpointOptions, resolveEndpoint } from "./endpoint.js";
import { ConflictError, InvalidRequestError } from "./errors.js";
import { type EventKind, type RunEvent, watch } from "./events.js";
import { download, type FileRef, type FileSource, type SaveOptions, upload } from "./files.js";
import { Decision, type DeepPartial } from "./generated/dagwire/v1/engine.js";
import { HumanApprovalRequest } from "./generated/dagwire/v1/events.js";
import { type Json, stringifyJson } from "./json.js";
import type { CallOptions, Graph, Plan, PlanOptions, SubmitOptions, Validation } from "./plans.js";
import { documentOf, submit, validate } from "./plans.js";
import type { NodeState, Run, RunDetails, RunStatus } from "./runs.js";
import { addedNodes, awaitStandstill, nodesOf, readDetails, runStatus } from "./runs.js";
import { dateOf, type Plain, plain } from "./values.js";
import type { Method } from "./wire.js";

export interface ClientOptions extends EndpointOptions {
  /** Once the server has been reached, a call outlasts an outage or an overload of this long. */
  retryForMs?: number;
}

export interface WatchOptions extends CallOptions {
  /** Start after the event with this sequence. */
  after?: number;
  kinds?: readonly EventKind[];
}

export interface WatchAllOptions extends CallOptions {
  kinds?: readonly EventKind[];
  /** Only runs of graphs with this name. */
  name?: string;
  /** Only runs with all of these labels. */
  labels?: Record<string, string>;
  /** Start from the oldest stored event, instead of from the first iteration. */
  fromStart?: boolean;
}

export interface ExtendOptions extends CallOptions {
  /** By default the call waits until the new nodes have settled or the run stands still. */
  wait?: boolean;
  /** Take no more nodes. The wait is then for the run's end. */
  close?: boolean;
  requestId?: string;
}

export interface Extension {
  /** The run's, which is "waiting" while it has nothing to do. */
  status: RunStatus;
  /** The new nodes by id; empty unless the call waited. */
  nodes: Record<string, NodeState>;
}

export interface CancelOptions extends CallOptions {
  reason?: string;
}

/** A request that waits for a person's answer. */
export interface Approval extends Plain<HumanApprovalRequest> {
  runId: string;
  nodeId: string;
  /** The name of the run's graph. */
  name: string;
  time: Date;
}

export interface AnswerOptions extends CallOptions {
  comment?: string;
  /** It must fit the request's schema. */
  data?: unknown;
  /** Defaults to the OS user's name. A named token answers in its own. */
  by?: string;
  /** The answer counts for this request, and never for a later one of the same node. */
  approvalId?: string;
}

/** A connection to a Dagwire server, for any number of calls at once. */
export class Client {
  readonly #connection: Connection;

  constructor({ retryForMs, ...endpoint }: ClientOptions = {}) {
    this.#connection = new Connection(resolveEndpoint(endpoint), retryForMs);
  }

  /** Runs a graph until it ends, is waiting or is paused. A run that fails is not thrown. */
  run<Output = Json>(plan: Plan, options: SubmitOptions = {}): Promise<Run<Output>> {
    return submit(this.#connection, plan, options, true);
  }

  /** Starts a run, and returns once it is on disk. */
  submit(plan: Plan, options: SubmitOptions = {}): Promise<Run> {
    return submit(this.#connection, plan, options, false);
  }

  /** Checks a graph without running it. Its faults are returned, not thrown. */
  validate(plan: Plan, options: PlanOptions = {}): Promise<Validation> {
    return validate(this.#connection, plan, options);
  }

  /** Gives a run once it has ended, is waiting or is paused. */
  wait<Output = Json>(runId: string, { signal }: CallOptions = {}): Promise<Run<Output>> {
    return awaitStandstill({ connection: this.#connection, runId, signal });
  }

  /** Gives a run with all of its nodes and their outputs. */
  get<Output = Json>(runId: string, { signal }: CallOptions = {}): Promise<RunDetails<Output>> {
    return readDetails({ connection: this.#connection, runId, signal });
  }

  /**
   * Gives the params that a node really got: with templates filled in, and "***" for secrets.
   * Throws a ConflictError if it got none, as when it has not started.
   */
  async params(runId: string, nodeId: string, { signal }: CallOptions = {}): Promise<Json> {
    const connection = this.#connection;
    const node = await connection.call(rpc.getNode, { runId, nodeId }, signal);
    if (node.paramsProblem) throw new ConflictError(node.paramsProblem, "NO_PARAMS");
    const { paramsJson, storedParams } = node;
    return (await plain({ paramsJson, storedParams }, { connection, runId, signal })).params;
  }

  /** Gives each of a run's events once and in order until it ends, reconnecting as needed. */
  watch(runId: string, { after, kinds = [], signal }: WatchOptions = {}): AsyncGenerator<RunEvent> {
    const request = { runId: checkedRunId(runId ?? ""), afterSequence: after, kinds: [...kinds] };
    return watch(this.#connection, request, signal);
  }

  /** As `watch`, for all runs and without end. */
  watchAll(options: WatchAllOptions = {}): AsyncGenerator<RunEvent> {
    const { kinds = [], name, labels = {}, fromStart, signal } = options;
    const request = { kinds: [...kinds], name, labels: new Map(Object.entries(labels)), fromStart };
    return watch(this.#connection, request, signal);
  }

  /** Adds nodes to an open run, all or none, and gives their results in one round trip. */
  async extend(
    runId: string,
    graph: Graph | null,
    options: ExtendOptions = {},
  ): Promise<Extension> {
    const { wait = true, close, requestId, signal } = options;
    const source = graph === null ? undefined : documentOf(graph);
    const request = { runId, source, wait, close, requestId };
    const response = await this.#connection.call(rpc.extendGraph, request, signal);
    const reading = { connection: this.#connection, runId, signal };
    const nodes = await nodesOf(await addedNodes(response, reading), reading);
    return { status: runStatus(response.status), nodes };
  }

  /** The status stays "running" while `finally` nodes run; `force` cancels those too. */
  async cancel(runId: string, options: CancelOptions & { force?: boolean } = {}) {
    const { reason, force, signal } = options;
    const { status } = await this.#connection.call(rpc.cancelRun, { runId, reason, force }, signal);
    return runStatus(status);
  }

  /** Cancels one node, and gives the run's status. */
  async cancelNode(runId: string, nodeId: string, { reason, signal }: CancelOptions = {}) {
    const request = { runId, nodeId, reason };
    return runStatus((await this.#connection.call(rpc.cancelNode, request, signal)).status);
  }

  /** Gives the open requests, oldest run first; with `approver`, those for that person. */
  async *approvals(
    options: CallOptions & { runId?: string; approver?: string } = {},
  ): AsyncGenerator<Approval> {
    const { approver, signal } = options;
    const connection = this.#connection;
    const filter = { runId: checkedRunId(options.runId), approver };
    for await (const page of connection.pages(rpc.listApprovals, filter, signal)) {
      for (const { runId, nodeId, name, timeUnixMicros, request } of page.approvals) {
        const reading = { connection, runId, signal };
        const asked = await plain(HumanApprovalRequest.create(request), reading);
        yield { runId, nodeId, name, time: dateOf(timeUnixMicros), ...asked };
      }
    }
  }

  /** Approves a `human` node's request, and gives the run's status. */
  approve(runId: string, nodeId: string, options: AnswerOptions = {}): Promise<RunStatus> {
    return this.#answer(Decision.APPROVE, runId, nodeId, options);
  }

  /** As `approve`, but the node fails with the reason REJECTED. */
  reject(runId: string, nodeId: string, options: AnswerOptions = {}): Promise<RunStatus> {
    return this.#answer(Decision.REJECT, runId, nodeId, options);
  }

  /**
   * Stores a file, and gives the value that names it. It is kept while a run names it, or else for
   * a day. A source that is an iterable cannot be sent again, so an outage fails its upload.
   */
  upload(source: FileSource, options: SaveOptions & CallOptions = {}): Promise<FileRef> {
    return upload(this.#connection, source, options);
  }

  /** Gives a file's bytes as they come, and goes on where it was after an outage. */
  download(file: FileRef, { signal }: CallOptions = {}): AsyncGenerator<Uint8Array> {
    return download(this.#connection, file, signal);
  }

  /** Makes any other unary call, such as `rpc.pauseRun`, with the same resending and errors. */
  call<Request extends object, Response>(
    method: Method<Request, Response> & { responseStream: false },
    request: DeepPartial<NoInfer<Request>>,
    { signal }: CallOptions = {},
  ): Promise<Response> {
    return this.#connection.call(method, request, signal);
  }

  /** Ends the calls that are under way. Their runs go on. */
  close(): void {
    this.#connection.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  async #answer(decision: Decision, runId: string, nodeId: string, options: AnswerOptions) {
    const { comment, data, by: responder = userName(), approvalId, signal } = options;
    const dataJson = data === undefined ? "" : stringifyJson(data);
    const request = { runId, nodeId, approvalId, decision, responder, comment, dataJson };
    return runStatus((await this.#connection.call(rpc.respondApproval, request, signal)).status);
  }
}

/** On the wire an empty id means all runs, which a caller with an unset variable does not want. */
function checkedRunId(runId: string | undefined): string | undefined {
  if (runId === "") throw new InvalidRequestError("the run id is empty");
  return runId;
}

function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return `uid ${process.getuid?.()}`; // A container may run as a user who has no name.
  }
}
