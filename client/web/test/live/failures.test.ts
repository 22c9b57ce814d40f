/** Servers that are away or lie, tabs that close, and storage that is full. */

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { toBinary } from "@bufbuild/protobuf";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { fromHex, toHex } from "../../src/bytes.js";
import {
  ModelSchema,
  NoticeSchema,
} from "../../src/generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../../src/network/messages.js";
import {
  browse,
  counterpart,
  feedOf,
  newBrowser,
  newReader,
  python,
  site,
} from "../support/scene.js";

const failureOf = (page: Page, call: string) =>
  page.evaluate<string>(`${call}.then(() => "none", (error) => error.name + ": " + error.message)`);

async function fromLeader(path: string): Promise<Uint8Array> {
  return new Uint8Array(await (await fetch(counterpart.server + path)).arrayBuffer());
}

/** Has the relay serve a file under its true name, and returns that. */
function forgeFile(content: Uint8Array): Uint8Array {
  const name = createHash("sha256").update(content).digest();
  site.forged.set(`/v1/files/${toHex(name)}`, content);
  return name;
}

async function setQuota(page: Page, quotaSize?: number) {
  const session = await page.context().newCDPSession(page);
  await session.send("Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize });
}

test("offline, a new page has the same personal feed, and its totals", async () => {
  const page = await newReader();
  await browse(page, 3);
  await page.evaluate(() => client.participate());
  const feed = await feedOf(page);
  await page.context().setOffline(true);
  await page.close();

  const next = await site.tab(page.context());
  await next.evaluate(() => client.ready());
  expect(await feedOf(next)).toEqual(feed);
  expect(await next.evaluate(() => client.participate())).toEqual({
    status: "offline",
    reason: expect.stringMatching(/^the news server at [\d.:]+ cannot be reached/),
  });
  expect(await next.evaluate(() => client.lastSync())).toBeInstanceOf(Date);
  expect(await next.evaluate(() => client.traffic())).toContainEqual(
    expect.objectContaining({ kind: "training", messages: 1, sent: site.uploads[0].length / 2 }),
  );
});

test("without the runtime there is still a feed, and the next sync gets the model", async () => {
  site.hasRuntime = false;
  const page = await site.tab(await newBrowser());
  await page.evaluate(() => client.sync());
  const firstFeed = await feedOf(page);
  expect(await failureOf(page, "client.ready()")).toMatch(/^NetworkError: the model's runtime/);
  const [[, [clicked]]] = await browse(page, 1);
  expect(await feedOf(page)).not.toContain(clicked);
  expect(await page.evaluate(() => client.recommend(40, { category: "Food" }))).toHaveLength(40);

  site.hasRuntime = true;
  await page.evaluate(async () => {
    const started = new Promise((resolve) =>
      client.onChange((e) => e.what === "model" && resolve(0)),
    );
    await client.forget();
    await client.sync();
    await started;
  });
  expect(firstFeed).toHaveLength(10);
  expect(await feedOf(page)).toEqual(firstFeed);
});

test("a mirror of the public files is enough for a feed", async () => {
  const page = await newReader({ server: undefined, files: `${site.relay}/v1/files` });
  expect(await feedOf(page)).toHaveLength(10);
  expect(site.calls.filter(({ path }) => !path.startsWith("/v1/files/"))).toEqual([]);
});

test("four tabs that close at any moment lose no click, and undercount no budget", async () => {
  const options = { policy: { computeSeconds: 0.6 } };
  const first = await newReader(options);
  const context = first.context();
  const stored: string[] = [];
  await context.exposeFunction("noteStored", (id: string) => stored.push(id));
  let next = 100;
  const read = async (seconds: number[]) => {
    for (const lifetime of seconds) {
      const isLast = lifetime === seconds.at(-1); // the earlier pages close while they still load
      const page = await site.tab(context, options);
      if (isLast) await page.evaluate(() => client.ready());
      next += 20;
      void page
        .evaluate(async (from) => {
          client.start({ every: 1 });
          for (let number = from; number < from + 20; number++) {
            const id = `story-${number}`;
            await client.record([id, "story-99"], [id]);
            await Reflect.get(globalThis, "noteStored")(id);
            await new Promise((resolve) => setTimeout(resolve, 150));
          }
        }, next)
        .catch(() => undefined);
      if (isLast) await expect.poll(() => site.uploads.length).toBeGreaterThan(0);
      await sleep(1000 * lifetime);
      if (!isLast) await page.reload();
      await page.close();
    }
  };
  const lifetimes = [0.3, 0.55, 0.8, 1.05].map((first) => [first, first + 1.1]);
  await Promise.all(lifetimes.map(read));

  const clicks = await first.evaluate(async () => (await client.clicks()).map(({ id }) => id));
  expect(stored.length).toBeGreaterThan(4);
  expect(clicks).toEqual(expect.arrayContaining(stored));
  const budget = await first.evaluate(() => client.budget());
  expect(budget.uploads).toBeGreaterThanOrEqual(site.uploads.length);
  expect(budget.spent + 1e-9).toBeGreaterThan(await python<number>("epsilon_of", site.uploads));
  expect(await feedOf(first)).toHaveLength(10);
});

test("of four tabs, one takes each tick, and all hear of every change", async () => {
  const options = { policy: { computeSeconds: 0.3 } };
  const first = await newReader(options);
  const others = await Promise.all([1, 2, 3].map(() => site.tab(first.context(), options)));
  await others[0].evaluate("heard = new Set(); client.onChange(({ what }) => heard.add(what)); 0");
  await Promise.all(others.map((tab) => tab.evaluate(() => client.ready())));
  expect(site.visits.filter((path) => path.endsWith(".wasm"))).toHaveLength(1);
  const began = Date.now() / 1000;
  await Promise.all(
    [first, ...others].map((tab) => tab.evaluate(() => client.start({ every: 2 }))),
  );
  await expect.poll(() => site.uploads.length).toBeGreaterThan(2);
  const ticks = Math.ceil((Date.now() / 1000 - began) / 2);
  expect(site.uploads.length).toBeLessThanOrEqual(ticks);

  await browse(first, 1);
  await first.evaluate(async () => {
    await client.block({ article: "story-50" });
    await client.setTraining(false);
    await client.forget();
  });
  await expect
    .poll(() => others[0].evaluate("[...heard]"))
    .toEqual(expect.arrayContaining(["history", "blocked", "training", "erased", "budget"]));
});

test("a tab follows the catalogue that another has fetched", async () => {
  const first = await newReader();
  const second = await site.tab(first.context(), { server: undefined });
  await python("add", "breaking", {});
  await first.evaluate(() => client.sync());
  await expect.poll(() => feedOf(second)).toContain("breaking");
});

test("with full storage the feed works, writes reject, and nothing is uploaded", async () => {
  const context = await newBrowser();
  const blank = await context.newPage();
  await blank.goto(site.url);
  await setQuota(blank, 1);
  const page = await site.tab(context);
  await page.evaluate(() => client.sync().then(() => client.ready()));
  expect(await feedOf(page)).toHaveLength(10);
  for (const write of ['record(["a"], ["a"])', "setTraining(false)", 'block({ article: "a" })']) {
    expect(await failureOf(page, `client.${write}`)).toMatch(/^StorageError: the storage on this/);
  }
  expect(await page.evaluate(() => client.participate())).toMatchObject({ status: "refused" });
  expect(site.uploads).toEqual([]);
});

test("a charge that cannot be committed sends nothing, and earlier clicks stay", async () => {
  const page = await newReader();
  await browse(page, 2);
  await page.evaluate(() => {
    const { put } = IDBObjectStore.prototype;
    IDBObjectStore.prototype.put = function (value, key) {
      const request = put.call(this, value, key);
      request.addEventListener("success", () => this.transaction.abort());
      return request;
    };
  });
  expect(await page.evaluate(() => client.participate())).toMatchObject({ status: "refused" });
  expect(await failureOf(page, 'client.record(["a"], ["a"])')).toMatch(/^StorageError/);
  expect(await page.evaluate(() => client.clicks())).toHaveLength(2);
  expect(site.uploads).toEqual([]);
});

test("clearing the site's data makes a new reader, in a page that is open too", async () => {
  const page = await newReader();
  await browse(page, 2);
  await page.evaluate(() => client.participate());
  const session = await page.context().newCDPSession(page);
  await session.send("Storage.clearDataForOrigin", { origin: site.url, storageTypes: "all" });
  await expect.poll(() => page.evaluate(() => client.clicks().catch(String))).toEqual([]);
  expect(await page.evaluate(() => client.budget())).toMatchObject({ spent: 0, uploads: 0 });
  expect(await feedOf(page)).toHaveLength(10);
});

test("a tampered file is refused, and a good copy is taken later", async () => {
  const notice = parse(NoticeSchema, await fromLeader("/v1/notice"));
  const path = `/v1/files/${toHex(notice.model)}`;
  site.forged.set(path, (await fromLeader(path)).fill(7, 20, 21));
  const page = await site.tab(await newBrowser());
  expect(await failureOf(page, "client.sync()")).toMatch("its hash is not its name");
  expect(await page.evaluate(() => client.modelVersion())).toBeUndefined();
  site.forged.clear();
  expect(await failureOf(page, "client.sync()")).toBe("none");
});

test("a graph that is not allowed is refused, and the last model stays", async () => {
  const page = await newReader();
  await browse(page, 2);
  const feed = await feedOf(page);
  const notice = parse(NoticeSchema, await fromLeader("/v1/notice"));
  const model = parse(ModelSchema, await fromLeader(`/v1/files/${toHex(notice.model)}`));
  for (const fault of ["operator", "external data", "tensor", "shape", "functions"]) {
    model.scoreGraph = forgeFile(fromHex(await python("spoilt_graph", fault)));
    notice.model = forgeFile(toBinary(ModelSchema, model));
    site.forged.set("/v1/notice", toBinary(NoticeSchema, notice));
    expect(await failureOf(page, "client.sync()")).toMatch(new RegExp(`^RefusalError: .*${fault}`));
    expect(await feedOf(page)).toEqual(feed);
  }
});

test("bad arguments are refused, and erase nothing", async () => {
  const page = await newReader();
  await browse(page, 1);
  const calls = ["recommend(-1)", 'recommend(5, { catgory: "a" })', 'record("a")', "block({})"];
  calls.push('record(["a"], ["b"])', 'setTraining("false")', "forget(undefined)", "similar(3)");
  for (const call of calls) expect(await failureOf(page, `client.${call}`)).toMatch(/^InputError/);
  expect(await page.evaluate(() => client.clicks())).toHaveLength(1);
});
