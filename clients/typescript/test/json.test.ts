import assert from "node:assert/strict";
import { test } from "node:test";
import { parseJson, stringifyJson } from "dagwire";

test("only integers that a number cannot be relied on to hold become bigints", () => {
  const text = "[9007199254740991,9007199254740992,-9007199254740993,0.12345678901234566,1e+300]";
  const numbers = [2 ** 53 - 1, 2n ** 53n, -(2n ** 53n) - 1n, 0.12345678901234566, 1e300];
  assert.deepEqual(parseJson(text), numbers);
  assert.equal(stringifyJson(numbers), text);
});

test("digits inside keys and strings stay text, whatever is escaped before them", () => {
  const digits = "12345678901234567890";
  const value = { [digits]: [`"${digits}`, `\\`, BigInt(digits), `\\"${digits}\u0001${digits}`] };
  assert.deepEqual(parseJson(stringifyJson(value)), value);
});

test("a key named __proto__ stays a key", () => {
  const text = '{"__proto__":{"big":12345678901234567890}}';
  assert.equal(stringifyJson(parseJson(text)), text);
});

test("what JSON cannot hold is refused, not changed", () => {
  for (const value of [Number.NaN, -Infinity, new Map(), new Set(), Promise.resolve(), () => 1]) {
    assert.throws(() => stringifyJson({ value }), TypeError);
  }
});
