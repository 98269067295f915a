/** A worker's health port. It speaks grpc.health.v1, as the server's does. */

import { fromBinary } from "@bufbuild/protobuf";
import { StringValueSchema } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";

/** A HealthCheckResponse on the wire, whose one field is the status. */
const SERVING = Buffer.of(8, 1);
const NOT_SERVING = Buffer.of(8, 2);
const REQUEST_BYTES = 1024;

/** Answers without TLS or a token, as Kubernetes' probes ask. It ends with its thread. */
export async function serveHealth(address: string, isReady: () => boolean): Promise<void> {
  const check: grpc.handleUnaryCall<string, Buffer> = ({ request: service }, answer) => {
    if (!["", "readiness", "liveness"].includes(service)) {
      return answer({ code: grpc.status.NOT_FOUND, details: "ask for liveness or readiness" });
    }
    answer(null, service === "liveness" || isReady() ? SERVING : NOT_SERVING);
  };
  const server = new grpc.Server({ "grpc.max_receive_message_length": REQUEST_BYTES });
  // On the wire a HealthCheckRequest is a StringValue.
  const serviceOf = (bytes: Buffer) => fromBinary(StringValueSchema, bytes).value;
  server.register("/grpc.health.v1.Health/Check", check, (bytes) => bytes, serviceOf, "unary");
  await new Promise<void>((resolve, reject) =>
    server.bindAsync(address, grpc.ServerCredentials.createInsecure(), (cause) => {
      if (cause) reject(new Error(`cannot listen on ${address} for health checks`, { cause }));
      else resolve();
    }),
  );
}
