// Bundles the page into the server's package. The same sources always give the same bytes.
import { cp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../../server/dagwire_server/api/http/page";

const read = (path) => readFile(path, "utf8");

/** A package's licence file or, if it has none, the notices that head its bundled sources. */
async function licenceOf(folder, sources) {
  const { name, version, license } = JSON.parse(await read(`${folder}/package.json`));
  const file = (await readdir(folder)).sort().find((entry) => /^licen[cs]e/i.test(entry));
  const headerOf = async (path) => (await read(path)).match(/^\/\/ Copyright.*\n(\/\/.*\n)*/)?.[0];
  const texts = await Promise.all(file ? [read(`${folder}/${file}`)] : sources.map(headerOf));
  return [`${name} ${version}: ${license}\n`, ...new Set(texts.filter(Boolean))].join("\n");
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
  legalComments: "none",
  metafile: true,
  logLevel: "info",
});

const sources = Object.keys(metafile.inputs).sort();
const packages = new Set(
  sources.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
);
const notices = await Promise.all(
  [...packages].map((folder) =>
    licenceOf(
      folder,
      sources.filter((path) => path.startsWith(`${folder}/`)),
    ),
  ),
);
await writeFile(`${outdir}/licences.txt`, notices.join(`\n${"-".repeat(80)}\n\n`));
