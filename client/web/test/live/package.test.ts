/** `npm pack`, installed in an empty project, runs the examples of its README. */

import { execFile } from "node:child_process";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { build } from "vite";
import { afterAll, beforeAll, expect, test } from "vitest";
import { counterpart, newBrowser, site } from "../support/scene.js";

const run = promisify(execFile);
let project: string;

/** Returns the README's first example in this language, for the test's own server. */
async function example(language: string): Promise<string> {
  const readme = await readFile(join(project, "node_modules/fednews-web/README.md"), "utf8");
  const code = readme.split(`\`\`\`${language}\n`)[1].split("```")[0];
  return code
    .replace("https://feed.news.example", site.relay)
    .replace("HELPER_KEY", counterpart.helper);
}

/** Has the site serve the files in a folder of the project, under this path. */
async function publish(folder: string, path: string) {
  for (const file of await readdir(join(project, folder))) {
    site.pages.set(`${path}/${file}`, await readFile(join(project, folder, file)));
  }
}

beforeAll(async () => {
  project = await mkdtemp(join(tmpdir(), "fednews-web-"));
  await run("npm", ["pack", "--ignore-scripts", "--pack-destination", project]);
  const [tarball] = await readdir(project);
  await writeFile(join(project, "package.json"), '{ "type": "module" }');
  await run("npm", ["install", "--offline", "--no-audit", `./${tarball}`], { cwd: project });
});
afterAll(() => rm(project, { recursive: true }));

test("in Node, it keeps its clicks and its ledger from one run to the next", async () => {
  await writeFile(join(project, "feed.js"), await example("js"));
  for (const _ of [1, 2]) {
    const { stdout } = await run(process.execPath, ["feed.js"], { cwd: project });
    expect(stdout).toMatch(/^(.+ \(.+\)\n){5}contributed\n$/);
  }
  const script = `import { Client } from "fednews-web";
    const client = await Client.open();
    console.log((await client.clicks()).length, (await client.budget()).uploads);
    await client.close();`;
  await writeFile(join(project, "look.js"), script);
  expect((await run(process.execPath, ["look.js"], { cwd: project })).stdout).toBe("2 2\n");
});

test("its types hold, with no other package", async () => {
  await writeFile(
    join(project, "feed.ts"),
    `import "fednews-web/element";\n${await example("js")}`,
  );
  const flags = ["--noEmit", "--strict", "--module", "nodenext", "feed.ts"];
  const checking = run(resolve("node_modules/.bin/tsc"), flags, { cwd: project });
  expect((await checking.catch((failure) => failure)).stdout).toBe("");
});

test("the element works from the files that the README copies", async () => {
  await publish("node_modules/fednews-web/dist/browser", "/copied");
  site.pages.set("/front", (await example("html")).replace("/fednews/", "/copied/"));
  const page = await (await newBrowser()).newPage();
  await page.goto(`${site.url}/front`);
  await expect.poll(() => page.locator("[part=story]").count()).toBe(10);
});

test("it works in a page that Vite has bundled", async () => {
  await writeFile(join(project, "main.js"), await example("js"));
  await writeFile(join(project, "index.html"), '<script type="module" src="/main.js"></script>');
  await build({ root: project, configFile: false, logLevel: "silent" });
  await publish("dist/assets", "/assets");
  site.pages.set("/bundled", await readFile(join(project, "dist/index.html")));
  const page = await (await newBrowser()).newPage();
  const lines: string[] = [];
  page.on("console", (message) => message.type() === "log" && lines.push(message.text()));
  await page.goto(`${site.url}/bundled`);
  await expect.poll(() => lines).toHaveLength(6);
  expect(lines[5]).toBe("contributed");
});

test("all that a browser downloads but the runtime is under 60 KB gzipped", async () => {
  const folder = join(project, "node_modules/fednews-web/dist/browser");
  const scripts = (await readdir(folder)).filter((file) => file.endsWith(".js"));
  let bytes = 0;
  for (const file of scripts) bytes += gzipSync(await readFile(join(folder, file))).length;
  expect(bytes).toBeLessThan(60_000);
});
