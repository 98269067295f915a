/** A hash of the source that a handler may run, so that a cache forgets what older code gave. */

import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import type { NodeType } from "./authoring.js";

const RELATIVE_IMPORT = /\b(?:from|import|require)\s*\(?\s*["'](\.\.?\/[^"'\n]+)["']/g;

let ofProgram: string | undefined;

export function codeVersionOf({ codeVersion, handler }: NodeType): string {
  if (codeVersion !== undefined) return codeVersion;
  ofProgram ??= hashProgram(process.argv[1]);
  return createHash("sha256").update(ofProgram).update(String(handler)).digest("hex").slice(0, 16);
}

/** The entry file, and every file that it imports by a relative path, however indirectly. */
export function hashProgram(entry: string | undefined): string {
  const first = entry && locate(resolve(entry), resolve(entry));
  if (!first) return randomUUID(); // Code with no source may differ in the next process.
  const hash = createHash("sha256");
  const files = new Set([first]);
  for (const file of files) {
    const source = readFileSync(file, "utf8");
    hash.update(source);
    for (const [, specifier = ""] of source.matchAll(RELATIVE_IMPORT)) {
      // Sources that run without being compiled still import each other as ".js".
      const found = [specifier, `${specifier.replace(/\.js$/, "")}.ts`]
        .map((each) => locate(each, file))
        .find(Boolean);
      if (found) files.add(found);
    }
  }
  return hash.digest("hex");
}

function locate(specifier: string, importer: string): string | undefined {
  try {
    return createRequire(importer).resolve(specifier);
  } catch {
    return undefined;
  }
}
