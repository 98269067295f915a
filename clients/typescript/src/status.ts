/** Reads a failed call's status: which error it is, and how long to wait before trying again. */

import { status as Code, type StatusObject } from "@grpc/grpc-js";
import * as errors from "./errors.js";
import { BadRequest, ErrorInfo, type MessageFns, RetryInfo, Status } from "./generated/status.js";

/** A status as plain data, which can pass between threads. */
export interface Refusal {
  code: Code;
  message: string;
  details: Uint8Array;
}

const ERRORS: Partial<Record<Code, typeof errors.DagwireError>> = {
  [Code.INVALID_ARGUMENT]: errors.InvalidRequestError,
  [Code.OUT_OF_RANGE]: errors.InvalidRequestError,
  [Code.RESOURCE_EXHAUSTED]: errors.InvalidRequestError,
  [Code.NOT_FOUND]: errors.NotFoundError,
  [Code.ALREADY_EXISTS]: errors.ConflictError,
  [Code.FAILED_PRECONDITION]: errors.ConflictError,
  [Code.PERMISSION_DENIED]: errors.PermissionDeniedError,
};

/** A caller's own abort is noticed earlier, so these come from a server or a proxy. */
const OUTAGES = [Code.UNAVAILABLE, Code.CANCELLED, Code.DEADLINE_EXCEEDED];
/**
 * A proxy resets a response that it has begun. Before that it sends an HTTP status, and gRPC reads
 * 502, 503 and 504 as UNAVAILABLE.
 */
const CUT_OFF = /RST_STREAM|HTTP status code 408/;

export const PROXY_LIMIT =
  "over the size limit of a proxy in front of the server (HTTP 413): " +
  "raise it, which in nginx is client_max_body_size";

export function refusalOf({ code, details, metadata }: StatusObject): Refusal {
  const [packed = new Uint8Array()] = metadata.get("grpc-status-details-bin") as Buffer[];
  return { code, message: details || Code[code], details: packed };
}

export function errorOf(refusal: Refusal, address: string): errors.DagwireError {
  const { code, message } = refusal;
  const info = detail(refusal, "ErrorInfo", ErrorInfo);
  const reason = info.reason || (code === Code.RESOURCE_EXHAUSTED ? "LIMIT_EXCEEDED" : Code[code]);

  if (info.metadata.has("fault_count")) {
    const [first = { reason, field: "", message, hint: "" }, ...rest] = faultsOf(refusal);
    return new errors.InvalidGraphError([first, ...rest], Number(info.metadata.get("fault_count")));
  }
  if (isTooLargeForProxy(refusal)) {
    return new errors.InvalidRequestError(`the request is ${PROXY_LIMIT}`, "LIMIT_EXCEEDED");
  }
  if (OUTAGES.includes(code) || (!info.reason && CUT_OFF.test(message))) {
    const explained = `no Dagwire server is available at ${address}: ${message}`;
    return new errors.UnavailableError(explained, "UNAVAILABLE");
  }
  if (code === Code.UNAUTHENTICATED) {
    // The server's own advice is for those who write the metadata by hand.
    const advice = `the token for ${address} is missing or wrong: set DAGWIRE_TOKEN to the server's`;
    return new errors.AuthenticationError(advice, reason);
  }
  if (code === Code.RESOURCE_EXHAUSTED && retryDelayMs(refusal) > 0) {
    return new errors.OverloadedError(message, reason);
  }
  return new (ERRORS[code] ?? errors.DagwireError)(message, reason);
}

/** The least time that the server asks us to wait. */
export function retryDelayMs(refusal: Refusal): number {
  const { seconds = 0, nanos = 0 } = detail(refusal, "RetryInfo", RetryInfo).retryDelay ?? {};
  return seconds * 1e3 + nanos / 1e6;
}

/** gRPC reports a reset as INTERNAL, unless it meets a write. */
export function wasReset({ code, message }: Refusal): boolean {
  return code === Code.INTERNAL || message.includes("NGHTTP2_");
}

export function isTooLargeForProxy({ code, message }: Refusal): boolean {
  return code === Code.UNKNOWN && message.includes("HTTP status code 413");
}

function faultsOf(refusal: Refusal) {
  const { fieldViolations } = detail(refusal, "BadRequest", BadRequest);
  return fieldViolations.map(({ reason, field, description }) => {
    const [message = "", ...hint] = description.split("\n");
    return { reason, field, message, hint: hint.join("\n") };
  });
}

function detail<Message>(refusal: Refusal, name: string, type: MessageFns<Message>): Message {
  const { details } = Status.decode(refusal.details);
  const found = details.find(({ typeUrl }) => typeUrl.endsWith(`/google.rpc.${name}`));
  return found ? type.decode(found.value) : type.create();
}
