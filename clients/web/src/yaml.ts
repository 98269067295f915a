/** This module is loaded on demand, since most visits need no YAML parser. */
import { isNode, parseDocument } from "yaml";

/** Where in the text a field such as `nodes[2].depends_on` is, or else its nearest parent. */
export function locate(text: string, field: string): [start: number, end: number] | undefined {
  const document = parseDocument(text);
  const broken = document.errors[0];
  if (broken) return broken.pos;
  const steps = [...field.matchAll(/\[["'](.*?)["']\]|[^.[\]]+/g)].map(
    (step) => step[1] ?? step[0],
  );
  for (; steps.length; steps.pop()) {
    const found = document.getIn(steps, true);
    if (isNode(found) && found.range) return [found.range[0], found.range[1]];
  }
}
