import assert from "node:assert/strict";
import { test } from "node:test";
import { readCredentials, resolveEndpoint } from "../src/endpoint.js";
import { AuthenticationError, InvalidRequestError } from "../src/errors.js";

test("TLS is on unless the address is local", () => {
  for (const address of ["127.0.0.2:1", "localhost:1", "[::1]:1", "unix:/socket"]) {
    assert.equal(resolveEndpoint({ address }).tls, undefined);
  }
  for (const address of ["example.com:1", "127.0.0.1.example.com:1", "192.0.2.1:1"]) {
    assert.ok(resolveEndpoint({ address }).tls);
  }
});

test("the local server's token goes only to a local address", () => {
  const tokensFor = (address: string) =>
    readCredentials({ address, token: undefined, tls: undefined }).get("authorization");
  assert.equal(tokensFor("127.0.0.1:1").length, 1);
  assert.deepEqual(tokensFor("example.com:1"), []);
});

test("settings that cannot work are refused", () => {
  for (const options of [
    { address: "http://a:1" },
    { caFile: "a", tls: false },
    { certFile: "a" },
  ]) {
    assert.throws(() => resolveEndpoint(options), InvalidRequestError);
  }
  assert.throws(() => readCredentials(resolveEndpoint({ token: "a\nb" })), AuthenticationError);
});
