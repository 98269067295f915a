// Bundles the page into the server's package. The same sources always give the same bytes.
import { cp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../../server/dagwire_server/api/http/page";

async function licenceOf(folder) {
  const { name, version, license } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
  const file = (await readdir(folder)).sort().find((entry) => /^licen[cs]e/i.test(entry));
  const text = file ? await readFile(`${folder}/${file}`, "utf8") : "";
  return `${name} ${version} (${license})\n\n${text}`.trim();
}

await rm(outdir, { recursive: true, force: true });
await cp("static", outdir, { recursive: true });
const { metafile } = await build({
  entryPoints: {
    app: "src/main.tsx",
    style: "src/styles/index.css",
    layout: "src/graph/worker.ts",
  },
  outdir,
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: "es2023",
  loader: { ".woff2": "file" },
  assetNames: "[name]",
  legalComments: "eof",
  metafile: true,
  logLevel: "info",
});

const packages = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const notices = await Promise.all([...new Set(packages)].sort().map(licenceOf));
await writeFile(`${outdir}/licences.txt`, `${notices.join(`\n\n${"-".repeat(80)}\n\n`)}\n`);
