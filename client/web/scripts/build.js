/** Builds dist/browser and dist/node. Each holds all that it needs, so the package has no dependency. */

import { createHash } from "node:crypto";
import { copyFile, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const RUNTIME = "node_modules/onnxruntime-web/dist";
const RUNTIME_SCRIPT = "ort.wasm.bundle.min.mjs";
const RUNTIME_BINARY = "ort-wasm-simd-threaded.wasm";
const ENTRIES = ["src/index.ts", "src/feed-worker.ts", "src/proof-worker.ts"];
// Some of the packages for Node are CommonJS, and call `require`.
const REQUIRE = `import { createRequire } from "node:module";
const require = createRequire(import.meta.url);`;

/** Bundles for one platform. ONNX Runtime stays in its own files, as its makers ship it. */
async function bundle(runtimePath, options) {
  const runtimeApart = {
    name: "runtime-apart",
    setup: (plugin) =>
      plugin.onResolve({ filter: /^onnxruntime-web/ }, () => ({
        path: runtimePath,
        external: true,
      })),
  };
  const { metafile } = await build({
    bundle: true,
    splitting: true,
    format: "esm",
    target: "es2022",
    minify: true,
    metafile: true,
    legalComments: "none",
    plugins: [runtimeApart],
    ...options,
  });
  return Object.keys(metafile.inputs);
}

/** Returns the terms of each package that has files among these. */
async function licences(files) {
  const packages = files.flatMap(
    (file) => file.match(/.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
  );
  const sections = [];
  for (const folder of new Set(packages.sort())) {
    const { name, version, license } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
    const file = (await readdir(folder)).find((each) => /^licen[cs]e/i.test(each));
    const terms = file ? await readFile(`${folder}/${file}`, "utf8") : "";
    sections.push(`${name} ${version} (${license})\n\n${terms}`);
  }
  return sections.join("\n\n");
}

await rm("dist", { recursive: true, force: true });
const runtimeHash = createHash("sha256").update(await readFile(`${RUNTIME}/${RUNTIME_BINARY}`));
const inBrowser = await bundle(`./${RUNTIME_SCRIPT}`, {
  entryPoints: [...ENTRIES, "src/element.ts"],
  outdir: "dist/browser",
  define: { RUNTIME_HASH: `"sha256-${runtimeHash.digest("base64")}"` },
});
const inNode = await bundle(`../browser/${RUNTIME_SCRIPT}`, {
  entryPoints: ENTRIES,
  outdir: "dist/node",
  platform: "node",
  conditions: ["fednews-node"],
  banner: { js: REQUIRE },
});
for (const file of [RUNTIME_SCRIPT, RUNTIME_BINARY]) {
  await copyFile(`${RUNTIME}/${file}`, `dist/browser/${file}`);
}
await writeFile("dist/browser/LICENSES.txt", await licences([...inBrowser, ...inNode, RUNTIME]));
await copyFile("../../LICENSE", "LICENSE");
