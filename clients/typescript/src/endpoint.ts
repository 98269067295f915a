/** Where the server is, and how to speak to it safely. */

import { readFileSync } from "node:fs";
import { BlockList, isIP, isIPv6 } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { checkServerIdentity } from "node:tls";
import * as grpc from "@grpc/grpc-js";
import { AuthenticationError, InvalidRequestError } from "./errors.js";

export interface EndpointOptions {
  /** HOST:PORT. Defaults to DAGWIRE_SERVER, then to 127.0.0.1:50051. */
  address?: string;
  /** Defaults to DAGWIRE_TOKEN, then, for a local address only, to the one that its server made. */
  token?: string;
  /** On by default, unless the address is local and no certificate is given. */
  tls?: boolean;
  /** The certificates to trust instead of the public ones. */
  caFile?: string;
  /** The client's own certificate, for a server that asks for one. */
  certFile?: string;
  /** That certificate's private key. */
  keyFile?: string;
}

/** Plain data, which can pass between threads. */
export interface Endpoint {
  address: string;
  token: string | undefined;
  tls: Pick<EndpointOptions, "caFile" | "certFile" | "keyFile"> | undefined;
}

const DEFAULT_ADDRESS = "127.0.0.1:50051";

const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  // A server that restarts is found again within a second.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 500,
  // A new client does not inherit the backoff of another.
  "grpc.use_local_subchannel_pool": 1,
  // A call may be silent for days; only pings show that its server has gone.
  "grpc.keepalive_time_ms": 30_000,
  // The client resends by itself, and gRPC's own retries and statistics cost time on every call.
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  // An assignment is as large as its inputs.
  "grpc.max_receive_message_length": -1,
};

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

export function resolveEndpoint(options: EndpointOptions): Endpoint {
  const address = options.address || process.env.DAGWIRE_SERVER || DEFAULT_ADDRESS;
  if (/^https?:\/\//.test(address)) {
    throw new InvalidRequestError("write the server as HOST:PORT, not as a URL");
  }
  const { caFile, certFile, keyFile } = options;
  const hasCertificates = Boolean(caFile || certFile);
  if (hasCertificates && options.tls === false) {
    throw new InvalidRequestError("certificates need TLS, which `tls: false` turns off");
  }
  if (Boolean(certFile) !== Boolean(keyFile)) {
    throw new InvalidRequestError("a client certificate needs both certFile and keyFile");
  }
  const usesTls = options.tls ?? (hasCertificates || !isLocal(address));
  return {
    address,
    token: options.token ?? (process.env.DAGWIRE_TOKEN || undefined),
    tls: usesTls ? { caFile, certFile, keyFile } : undefined,
  };
}

/** With the certificates as they are now, since they may have been renewed. */
export function openChannel({ address, tls }: Endpoint): grpc.Client {
  // A proxy from the environment would carry local traffic, and its token, off the machine.
  const options = { ...CHANNEL_OPTIONS, "grpc.enable_http_proxy": isLocal(address) ? 0 : 1 };
  if (!tls) return new grpc.Client(address, grpc.credentials.createInsecure(), options);

  const read = (file?: string) => (file ? readFileSync(file) : null);
  const files = [read(tls.caFile), read(tls.keyFile), read(tls.certFile)] as const;
  const host = hostOf(address);
  if (!isIP(host)) return new grpc.Client(address, grpc.credentials.createSsl(...files), options);

  // gRPC always sends a server name, and Node refuses an IP address as one. So a name that no
  // server has is sent, and the certificate is still checked against the address.
  const credentials = grpc.credentials.createSsl(...files, {
    checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
  });
  const unnamed = { ...options, "grpc.ssl_target_name_override": "dagwire.invalid" };
  return new grpc.Client(address, credentials, unnamed);
}

export function readCredentials(endpoint: Endpoint): grpc.Metadata {
  const token = (endpoint.token ?? (isLocal(endpoint.address) ? localToken() : "")).trim();
  if (/[^ -~]/.test(token)) {
    throw new AuthenticationError("a token must be printable ASCII", "UNAUTHENTICATED");
  }
  const metadata = new grpc.Metadata();
  if (token) metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

function hostOf(address: string): string {
  return address.replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
}

function isLocal(address: string): boolean {
  const host = hostOf(address);
  if (address.startsWith("unix:") || host === "localhost") return true;
  return LOOPBACK.check(host, isIPv6(host) ? "ipv6" : "ipv4");
}

function localToken(): string {
  const usual = process.platform === "darwin" ? "Library/Application Support" : ".local/share";
  const dataFolder = process.env.XDG_DATA_HOME || join(homedir(), usual);
  try {
    return readFileSync(join(dataFolder, "dagwire", "token"), "utf8");
  } catch {
    return ""; // The server's refusal says what is missing.
  }
}
