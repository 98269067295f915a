import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { hashProgram } from "../src/worker/version.js";

test("a program's version follows the files that it imports, and no others", (context) => {
  const folder = mkdtempSync(join(tmpdir(), "dagwire-"));
  context.after(() => rmSync(folder, { recursive: true }));
  const versionWith = (name: string, source: string) => {
    writeFileSync(join(folder, name), source);
    return hashProgram(join(folder, "main.js"));
  };
  versionWith("main.js", 'import { rate } from "./rates.js";');
  const first = versionWith("rates.js", 'import "./main.js"; export const rate = 1;');
  assert.equal(versionWith("other.js", ""), first);
  assert.notEqual(versionWith("rates.js", "export const rate = 2;"), first);
});
