/** What a call can throw. A run that fails is a result, and is never thrown. */

import type { Fault } from "./generated/dagwire/v1/engine.js";

/** A call did not succeed. `reason` is stable, for programs; `message` is for people. */
export class DagwireError extends Error {
  readonly reason: string;

  constructor(message: string, reason: string) {
    super(message);
    this.name = new.target.name;
    this.reason = reason;
  }
}

/** The request is wrong in itself, so sending it again cannot help. */
export class InvalidRequestError extends DagwireError {
  constructor(message: string, reason = "INVALID_REQUEST") {
    super(message, reason);
  }
}

/** The graph or its input was refused. The message and the reason are the first fault's. */
export class InvalidGraphError extends InvalidRequestError {
  readonly faults: readonly Fault[];
  /** More than `faults` holds only if `extend` is refused for more than 4 KiB of them. */
  readonly faultCount: number;

  constructor(faults: readonly [Fault, ...Fault[]], faultCount = faults.length) {
    super(faults[0].message, faults[0].reason);
    this.faults = faults;
    this.faultCount = faultCount;
  }
}

/** There is no such run or node. */
export class NotFoundError extends DagwireError {}

/** The run's state does not allow the request, or its request id was used for another. */
export class ConflictError extends DagwireError {}

/** The token is missing or wrong. */
export class AuthenticationError extends DagwireError {}

/** The token lacks a role, or the person who answered is not among the request's approvers. */
export class PermissionDeniedError extends DagwireError {}

/** The server had too much unfinished work for as long as the client kept asking. */
export class OverloadedError extends DagwireError {}

/** The server cannot be reached. A request that was under way may still take effect. */
export class UnavailableError extends DagwireError {}
