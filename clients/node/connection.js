// The gRPC connection to a server, which the writer and the reader both use.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const PROTO = new URL("../../proto/rbnb/v1/rbnb.proto", import.meta.url);

// 64-bit fields are text, because a Number would round a time to 256 ns.
const definition = loadSync(fileURLToPath(PROTO), { longs: String, defaults: true });
const { Rings } = grpc.loadPackageDefinition(definition).rbnb.v1;

const RETRYABLE = ["UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN", "RESOURCE_EXHAUSTED"];

export const RETRY_MS = 250;

/** Whether a call that failed with this error is worth making again. */
export const isRetryable = (error) => RETRYABLE.includes(grpc.status[error.code]);

/** Returns a connection, which any number of calls can share. Close it when they have ended. */
export function connect(address = process.env.RBNB_SERVER || "127.0.0.1:3333") {
  const client = new Rings(address, credentials(), {
    "grpc.max_receive_message_length": 80 * 2 ** 20,
    // Without pings, a dead connection looks like one with nothing to say.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 15_000,
    "grpc.initial_reconnect_backoff_ms": RETRY_MS,
    "grpc.max_reconnect_backoff_ms": 1_000,
    "grpc.enable_http_proxy": 0,
  });
  const metadata = new grpc.Metadata();
  if (process.env.RBNB_TOKEN) metadata.set("authorization", `Bearer ${process.env.RBNB_TOKEN}`);
  return {
    // Callers get errors as they iterate. This handler keeps the error that follows their `cancel`
    // from being thrown.
    call: (method, ...request) => client[method](...request, metadata).on("error", () => {}),
    close: () => client.close(),
  };
}

function credentials() {
  const { RBNB_TLS: trust, RBNB_TLS_KEY: key, RBNB_TLS_CERTIFICATE: certificate } = process.env;
  if (!trust || trust === "off") return grpc.credentials.createInsecure();
  const read = (path) => (path ? readFileSync(path) : null);
  const authority = trust === "on" ? null : read(trust);
  return grpc.credentials.createSsl(authority, read(key), read(certificate));
}
