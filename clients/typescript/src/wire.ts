/** Joins the generated messages to gRPC. */

import type { MessageFns } from "./generated/dagwire/v1/engine.js";

export interface Service {
  fullName: string;
}

export interface Method<Request, Response> {
  name: string;
  requestType: MessageFns<Request>;
  responseType: MessageFns<Response>;
}

/** The first three arguments of each of gRPC's ways to make a call. */
export function wire<Request, Response>(
  service: Service,
  { name, requestType, responseType }: Method<Request, Response>,
) {
  return [
    `/${service.fullName}/${name}`,
    (request: Request) => asBuffer(requestType.encode(request).finish()),
    (bytes: Buffer) => responseType.decode(bytes),
  ] as const;
}

/** Without a copy. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}
