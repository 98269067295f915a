export * from "./client.js";
export { rpc } from "./connection.js";
export type { EndpointOptions } from "./endpoint.js";
export * from "./errors.js";
export type { EventKind, RunEvent } from "./events.js";
export type { FileRef, FileSource, SaveOptions } from "./files.js";
export type { Fault, LayerNode } from "./generated/dagwire/v1/engine.js";
export type { Error as Failure, Usage } from "./generated/dagwire/v1/events.js";
export { ErrorKind } from "./generated/dagwire/v1/events.js";
export { type Json, parseJson, stringifyJson } from "./json.js";
export type {
  CallOptions,
  Graph,
  GraphNode,
  Plan,
  PlanOptions,
  SavedGraph,
  SubmitOptions,
  Validation,
} from "./plans.js";
export type { NodeState, NodeStatus, Run, RunDetails, RunStatus } from "./runs.js";
export * from "./worker/authoring.js";
export { Worker, type WorkerOptions } from "./worker/worker.js";
