// Builds src/ into the Python package, which ships the result. With --check, only compares.

import { readFileSync } from "node:fs";
import process from "node:process";
import { buildSync } from "esbuild";

const BUNDLED = ["preact", "@preact/signals", "@preact/signals-core"];
const licences = BUNDLED.map((name) => `${name}\n${readFileSync(`node_modules/${name}/LICENSE`)}`);

const { outputFiles = [] } = buildSync({
  entryPoints: { bundle: "src/main.tsx" },
  outdir: "../newkind/review/app",
  bundle: true,
  minify: true,
  target: "es2022",
  banner: { js: `/* Built from frontend/, with these libraries:\n\n${licences.join("\n")}*/` },
  write: !process.argv.includes("--check"),
});

for (const { path, text } of outputFiles) {
  if (text !== readFileSync(path, "utf8")) throw new Error(`${path} is stale. Run: make frontend`);
}
