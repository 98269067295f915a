/** JSON in which integers of any size stay exact. */

import { randomUUID } from "node:crypto";

/** An integer is a `bigint` only if a `number` cannot be relied on to hold it. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

// The built-in parser and writer are the fast ones, so a big integer passes them as marked text.
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");
const MAY_BE_BIG = /\d{16}/;
const INTEGER = /^-?\d+$/;
const ESCAPE_QUOTE_OR_LONG_NUMBER = /\\.|"|-?\d[\d.eE+-]{15,}/g;

/** Empty text, which the server sends for a value that is absent, is null. */
export function parseJson(text: string): Json {
  if (!MAY_BE_BIG.test(text)) return text ? JSON.parse(text) : null;
  let inString = false;
  const marked = text.replace(ESCAPE_QUOTE_OR_LONG_NUMBER, (token) => {
    if (token === '"') inString = !inString;
    const isBig = !inString && INTEGER.test(token) && !Number.isSafeInteger(Number(token));
    return isBig ? `"${MARK}${token}"` : token;
  });
  return marked.length === text.length ? JSON.parse(text) : JSON.parse(marked, unmark);
}

/** Throws a TypeError for what `JSON.stringify` would silently turn into null or `{}`. */
export function stringifyJson(value: unknown): string {
  return (JSON.stringify(value, mark) ?? "null").replace(MARKED, "$1");
}

function unmark(_key: string, value: unknown): unknown {
  const isMarked = typeof value === "string" && value.startsWith(MARK);
  return isMarked ? BigInt(value.slice(MARK.length)) : value;
}

function mark(_key: string, value: unknown): unknown {
  switch (typeof value) {
    case "bigint":
      return MARK + value;
    case "number":
      if (!Number.isFinite(value)) throw new TypeError(`${value} is not JSON`);
      break;
    case "function":
    case "symbol":
      throw new TypeError(`a ${typeof value} is not JSON`);
    case "object":
      if (value instanceof Map || value instanceof Set || value instanceof Promise) {
        throw new TypeError(`a ${value.constructor.name} is not JSON`);
      }
  }
  return value;
}
