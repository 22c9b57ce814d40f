/**
 * Prints the package's sizes, and its times in Chromium for 3,000 articles with vectors of 384.
 *
 * The leader is on loopback, so the times have no network in them. Use a quiet machine.
 */

import { readdirSync, readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import type { Page } from "playwright-core";
import { Prio3SumVec } from "../src/prio3/sum-vec.js";
import { startCounterpart } from "../test/support/counterpart.js";
import { launchChromium, Site } from "../test/support/site.js";

const VISITS = 5;
const figures = new Map<string, number[]>();

function note(name: string, ...values: number[]): void {
  figures.set(name, [...(figures.get(name) ?? []), ...values]);
}

function kilobytesGzipped(isWanted: (file: string) => boolean): number {
  const files = readdirSync("dist/browser").filter(isWanted);
  const sizes = files.map((file) => gzipSync(readFileSync(`dist/browser/${file}`)).length);
  return sizes.reduce((sum, size) => sum + size) / 1000;
}

/** Runs in each page. It notes the main thread's tasks of over 50 ms, and the first story. */
const WATCH = `
  longTasks = [];
  new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((each) => each.duration)))
    .observe({ type: "longtask" });
  firstStory = new Promise((resolve) => {
    const timer = setInterval(() => {
      if (!document.querySelector("fednews-feed")?.shadowRoot?.querySelector("li")) return;
      clearInterval(timer);
      resolve([performance.now(), Date.now() / 1000]);
    }, 5);
  });`;

/** Loads the front page, and returns the milliseconds to its first story, and that moment. */
async function load(page: Page, site: Site): Promise<[number, number]> {
  await page.goto(`${site.url}/front`);
  const first = await page.evaluate<[number, number]>("firstStory");
  await page.evaluate(`document.querySelector("fednews-feed").client.then(async (opened) => {
    client = opened;
    while (!(await client.ready()) || !(await client.lastSync())) await scheduler.postTask(() => {}, { delay: 20 });
  })`);
  return first;
}

/** Returns the milliseconds of each of some feeds, with a click after each. */
function timeFeeds(page: Page, feeds: number): Promise<number[]> {
  return page.evaluate(async (count) => {
    const times: number[] = [];
    while (times.length < count) {
      const began = performance.now();
      const feed = await client.recommend(10);
      times.push(performance.now() - began);
      await client.record(feed, [feed[2]]);
    }
    return times;
  }, feeds);
}

async function visit(page: Page, site: Site): Promise<void> {
  const received = (until: number) =>
    site.calls.reduce((sum, each) => sum + (each.time < until ? each.answerBytes : 0), 0) / 1000;
  site.calls.length = 0;
  const [milliseconds, moment] = await load(page, site);
  note("First visit: first feed on screen, ms", milliseconds);
  note("First visit: public files asked for by then, KB", received(moment));
  note("First visit: model running, ms", await page.evaluate(() => performance.now()));
  note("First visit: all public files, KB", received(Infinity));
  note("Later feed, with up to 5 clicks, ms", ...(await timeFeeds(page, 6)).slice(1));
  note("Later feed, with more clicks, ms", ...(await timeFeeds(page, 50)));
  await page.evaluate(() => client.participate().then(() => client.participate()));
  const tasks = await page.evaluate<number[]>("longTasks");
  note("Next page: personal feed on screen, ms", (await load(page, site))[0]);
  tasks.push(...(await page.evaluate<number[]>("longTasks")));
  note("Tasks over 50 ms on the main thread, in a visit", tasks.length);
  if (tasks.length) note("Length of those tasks, ms", ...tasks);
  note("An upload, KB", ...site.uploads.map((hex) => hex.length / 2000));
}

note(
  "SDK with its libraries, KB gzipped",
  kilobytesGzipped((file) => file.endsWith(".js")),
);
note(
  "Runtime's script, KB gzipped",
  kilobytesGzipped((file) => file.endsWith(".mjs")),
);
note(
  "Runtime's WebAssembly, KB gzipped",
  kilobytesGzipped((file) => file.endsWith(".wasm")),
);
for (let proofs = 0; proofs < 20; proofs++) {
  const began = performance.now();
  const prio3 = new Prio3SumVec(384, 6, new Uint8Array(43));
  prio3.shard(new Array(384).fill(3), new Uint8Array(16), new Uint8Array(128));
  note("Shares and proofs for trending, in Node, ms", performance.now() - began);
}

const { counterpart, stop } = await startCounterpart(3000, 384);
const site = await new Site(counterpart).start();
const browser = await launchChromium();
try {
  const settings = `server="${site.relay}" token="open" helper="${counterpart.helper}"`;
  const script = '<script type="module" src="/fednews/element.js"></script>';
  site.pages.set("/front", `<!doctype html>${script}<fednews-feed ${settings}></fednews-feed>`);
  for (let visits = 0; visits < VISITS; visits++) {
    const context = await browser.newContext();
    await context.addInitScript(WATCH);
    await visit(await context.newPage(), site);
    await context.close();
  }
} finally {
  await browser.close();
  site.stop();
  await stop();
}

const rows = [...figures].map(([name, values]) => {
  const sorted = values.toSorted((first, second) => first - second).map(Math.round);
  return [name, { median: sorted[sorted.length >> 1], largest: sorted.at(-1) }];
});
console.table(Object.fromEntries(rows));
