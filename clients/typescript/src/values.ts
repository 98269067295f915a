/** Turns the server's messages into plain objects, by the API's rules for naming fields. */

import { type Connection, rpc } from "./connection.js";
import type { StoredValue } from "./generated/dagwire/v1/events.js";
import { type Json, parseJson } from "./json.js";

/**
 * A message in which `outputJson` has become `output`, fetched first if `storedOutput` stood in for
 * it, and `dueUnixMicros` has become the date `due`. The same goes for all such names. Maps
 * have become objects.
 */
export type Plain<Message> = {
  [Field in keyof Message as PlainName<Field>]: Field extends `${string}Json`
    ? Json
    : Field extends `${string}UnixMicros`
      ? Date | undefined
      : Message[Field] extends Map<string, infer Value>
        ? Record<string, Value>
        : Message[Field];
};

type PlainName<Field> = Field extends `stored${string}`
  ? never
  : Field extends `${infer Name}${"Json" | "UnixMicros"}`
    ? Name
    : Field;

/** What reading the values of one run takes. */
export interface Reading {
  connection: Connection;
  runId: string;
  signal: AbortSignal | undefined;
}

type Rule =
  | { as: "itself" | "date" | "nothing"; name: string }
  | { as: "json"; name: string; storedAs: string };

const rules = new Map<string, Rule>();

export async function plain<Message extends object>(
  message: Message,
  reading: Reading,
): Promise<Plain<Message>> {
  const fields = message as Record<string, unknown>;
  const result: Record<string, unknown> = {};
  for (const field in fields) {
    const value = fields[field];
    const rule = rules.get(field) ?? learnRule(field);
    if (rule.as === "json") {
      const stored = fields[rule.storedAs] as StoredValue | undefined;
      result[rule.name] = parseJson(stored ? await readStored(stored, reading) : (value as string));
    } else if (rule.as === "date") {
      result[rule.name] = value ? dateOf(value as number) : undefined;
    } else if (rule.as === "itself") {
      result[rule.name] = value instanceof Map ? Object.fromEntries(value) : value;
    }
  }
  return result as Plain<Message>;
}

export function dateOf(unixMicros: number): Date {
  return new Date(unixMicros / 1000);
}

function learnRule(field: string): Rule {
  const name = field.replace(/(Json|UnixMicros)$/, "");
  let rule: Rule = { as: "itself", name };
  if (field.startsWith("stored")) rule = { as: "nothing", name };
  else if (field.endsWith("UnixMicros")) rule = { as: "date", name };
  else if (field.endsWith("Json")) {
    rule = { as: "json", name, storedAs: `stored${name.charAt(0).toUpperCase()}${name.slice(1)}` };
  }
  rules.set(field, rule);
  return rule;
}

async function readStored({ valueId }: StoredValue, reading: Reading): Promise<string> {
  const { connection, runId, signal } = reading;
  let chunks: Uint8Array[] = [];
  const fromTheStart = () => {
    chunks = [];
    return { runId, valueId };
  };
  for await (const { chunk } of connection.stream(rpc.readOutput, fromTheStart, signal)) {
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}
