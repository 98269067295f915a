/** The little of the expression language that a drawing needs. The server alone evaluates it. */
import { hasMembers } from "../json";
import type { NodeSpec } from "./document";

const NAME = String.raw`(?:[\w-]|[^\x00-\x7f\s])+`;
const STRING = String.raw`'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`;
const STEPS = String.raw`(?:\.${NAME})*`;

const TEMPLATE = new RegExp(String.raw`(?<!\$)\$\{\{((?:${STRING}|[^'"])*?)\}\}`, "gs");
// Strings are matched too, so that a mention inside one is passed over.
const MENTION = new RegExp(
  String.raw`${STRING}|(?<![\w.-])nodes(?:\.(${NAME})|\[\s*(${STRING})\s*\])`,
  "gs",
);
const WHOLE_OUTPUT = new RegExp(String.raw`^\$\{\{\s*nodes\.(${NAME})\.output(${STEPS})\s*\}\}$`);

export function mentionsIn(expression: unknown): string[] {
  if (typeof expression !== "string") return [];
  return [...expression.matchAll(MENTION)].flatMap(
    ([, name, quoted]) => name ?? quoted?.slice(1, -1).replace(/\\(.)/g, "$1") ?? [],
  );
}

function mentionsInTemplates(value: unknown): string[] {
  if (typeof value === "string") {
    return [...value.matchAll(TEMPLATE)].flatMap((template) => mentionsIn(template[1]));
  }
  if (!hasMembers(value) || "$literal" in value) return [];
  return Object.values(value).flatMap(mentionsInTemplates);
}

/** The nodes that a node waits for because its expressions name them. */
export function mentionedBy(spec: NodeSpec): string[] {
  const { params } = spec;
  const inline = spec.type === "graph" && hasMembers(params) && hasMembers(params.graph);
  const templated = [inline ? { ...params, graph: null } : params, spec.for_each];
  return [
    ...[spec.if, spec.until, spec.for_each].flatMap(mentionsIn),
    ...mentionsInTemplates(templated),
  ];
}

export function follow(value: unknown, steps: string): unknown {
  const keys = steps.split(".").slice(1);
  return keys.reduce((inner, key) => (hasMembers(inner) ? inner[key] : undefined), value);
}

/** Takes apart a template that is just a part of one node's output. */
export function outputReference(template: string) {
  const [, node, steps = ""] = WHOLE_OUTPUT.exec(template) ?? [];
  return node === undefined ? undefined : { node, steps };
}
