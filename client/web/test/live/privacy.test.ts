/** What leaves a browser, and when. */

import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { squaredNorm } from "../../src/feed/vectors.js";
import { browse, newBrowser, newReader, python, site } from "../support/scene.js";

const participate = (page: Page) => page.evaluate(() => client.participate());
const posts = () => site.calls.filter(({ body }) => body.length).map(({ path }) => path);
const isZeros = async (upload: string) => squaredNorm(await python("unseal", upload)) === 0;

/** Notes each write to the record that holds the ledger. */
function watchWrites() {
  const { put } = IDBObjectStore.prototype;
  const writes: string[] = [];
  Object.assign(globalThis, { writes });
  IDBObjectStore.prototype.put = function (value, key) {
    const shape = JSON.stringify(value.ledger, (_, each) => (typeof each === "number" ? 0 : each));
    if (key === "device") writes.push(`${this.transaction.durability} ${shape}`);
    return put.call(this, value, key);
  };
}

test("readers with different clicks, and with none, make the same requests and writes", async () => {
  const traces = [];
  for (const clicks of [0, 2, 9]) {
    site.calls.length = 0;
    site.visits.length = 0;
    const context = await newBrowser();
    await context.addCookies([{ name: "session", value: "1", url: site.relay }]);
    await context.addInitScript(watchWrites);
    const page = await site.tab(context);
    await page.evaluate(() => client.sync());
    await expect.poll(() => site.visits.some((path) => path.endsWith(".wasm"))).toBe(true);
    await page.evaluate(() => client.ready());
    await browse(page, clicks);
    const statuses = [await participate(page), await participate(page)].map((each) => each.status);
    expect(statuses).toEqual(["contributed", "contributed"]);
    for (const upload of site.uploads) expect(await isZeros(upload)).toBe(clicks === 0);

    const titles = await page.evaluate(async () => (await client.clicks()).map((c) => c.title));
    for (const { path, headers, body } of site.calls) {
      expect([headers.cookie, headers.referer]).toEqual([undefined, undefined]);
      const sent = path + JSON.stringify(headers) + body.toString("latin1");
      expect(["story-", ...titles].filter((text) => sent.includes(text))).toEqual([]);
    }
    expect((await context.cookies()).map(({ name }) => name)).toEqual(["session"]);
    traces.push({
      calls: site.calls
        .map((each) => `${each.path} ${each.body.length} ${each.answerBytes}`)
        .sort(),
      visits: [...new Set(site.visits)].filter((path) => path.startsWith("/fednews")).sort(),
      writes: await page.evaluate<string[]>("writes"),
    });
    await context.close();
  }
  expect(traces[1]).toEqual(traces[0]);
  expect(traces[2]).toEqual(traces[0]);
  expect(traces[0].writes.at(-1)).toMatch(/^strict .*"kind":"trending"/);
});

test("with no helper pinned, or another helper's key, nothing is uploaded", async () => {
  const unpinned = await newReader({ policy: { helper: undefined } });
  await browse(unpinned, 1);
  expect(await participate(unpinned)).toMatchObject({ status: "idle" });
  expect(posts()).toEqual([]);

  const misled = await newReader({ policy: { helper: "11".repeat(32) } });
  expect(await participate(misled)).toEqual({
    status: "refused",
    reason: "the sealing key is not signed by the helper that is pinned",
  });
  expect(site.uploads).toEqual([]);
});

test.each(["the app", "Global Privacy Control"])(
  "where %s turns training off, no identity is sent until the reader agrees",
  async (who) => {
    const context = await newBrowser();
    if (who !== "the app") await context.addInitScript("navigator.globalPrivacyControl = true");
    const options = { training: who !== "the app" };
    const page = await site.tab(context, options);
    expect(await participate(page)).toEqual({ status: "idle", reason: "training is turned off" });
    expect(posts()).toEqual([]);

    await page.evaluate(() => client.setTraining(true));
    expect(await participate(await site.tab(context, options))).toMatchObject({
      status: "contributed",
    });
    expect(posts()).toEqual(["/v1/enrolments", "/v1/uploads"]);
  },
);

test("erasing during an upload makes it zeros, and opting out stops it", async () => {
  const page = await newReader({ policy: { computeSeconds: 4 } });
  const during = (action: "forget" | "optOut") =>
    page.evaluate(async (what) => {
      const uploading = client.participate();
      await new Promise((resolve) => setTimeout(resolve, 1500));
      await (what === "forget" ? client.forget() : client.setTraining(false));
      return (await uploading).status;
    }, action);
  await browse(page, 2);
  expect(await during("forget")).toBe("contributed");
  await browse(page, 2);
  expect(await during("optOut")).toBe("idle");
  expect(await Promise.all(site.uploads.map(isZeros))).toEqual([true]);
  expect(await page.evaluate(() => client.budget())).toMatchObject({ spent: 0, uploads: 1 });
});

test("a budget that cannot pay still sends an upload, of zeros", async () => {
  const page = await newReader({ policy: { epsilon: 0.01 } });
  await browse(page, 2);
  expect(await participate(page)).toMatchObject({ status: "contributed" });
  expect(await Promise.all(site.uploads.map(isZeros))).toEqual([true]);
});

test("a new page makes no request before the device's own tick", async () => {
  const first = await newReader();
  const context = first.context();
  const identity = site.calls.find(({ path }) => path === "/v1/enrolments")?.body.subarray(-32);
  const phase = (identity as Buffer).readUInt32LE() / 2 ** 32;
  await first.close();
  site.calls.length = 0;

  // The page's clock is ours, so nothing here depends on the speed of the machine.
  const page = await site.tab(context);
  await page.evaluate(() => client.ready());
  const tick = 1000 * (Math.ceil(Date.now() / 60_000 + 0.1 - phase) + phase) * 60;
  await page.clock.pauseAt(tick - 3000);
  await page.evaluate(() => client.start());
  await browse(page, 1);
  await page.clock.runFor(2900);
  await browse(page, 1);
  expect(site.calls).toEqual([]);
  await page.clock.runFor(200);
  await expect.poll(() => site.calls.map(({ path }) => path)).toEqual(["/v1/notice"]);
  await page.clock.resume();
  await expect.poll(() => site.uploads.length).toBe(1);

  // A page that wakes long after a tick, as by the Back button, lets that tick go.
  await expect.poll(() => page.evaluate("navigator.locks.query()")).toMatchObject({ held: [] });
  site.calls.length = 0;
  await page.clock.fastForward(70_000);
  await browse(page, 1);
  await page.goto("about:blank");
  expect(site.calls).toEqual([]);
});
