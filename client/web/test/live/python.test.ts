/** The same history in Python and in the browser. */

import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { squaredNorm } from "../../src/feed/vectors.js";
import type { Recommendation } from "../../src/index.js";
import { browse, newReader, python, site } from "../support/scene.js";

type Total = { uploads: number; sum: number[] };

async function expectSameFeed(page: Page, method: string, terms: unknown[], options = {}) {
  const feed = await page.evaluate(
    ([name, all]) => Reflect.get(client, name).apply(client, all) as Promise<Recommendation[]>,
    [method, [...terms, options]] as const,
  );
  expect(feed.length).toBeGreaterThan(0);
  const picks = feed.map(({ id, reason }) => [id, reason.kind, reason.article?.id ?? ""]);
  expect(picks).toEqual(await python("call", method, terms, options));
}

test("it gives the same feeds and reasons", async () => {
  const page = await newReader();
  const impressions: [string[], string[]][] = [];
  for (const more of [0, 1, 7]) {
    impressions.push(...(await browse(page, more)));
    await python("new_reader", impressions);
    await expectSameFeed(page, "recommend", [10]);
  }
  await expectSameFeed(page, "recommend", [25], { category: "SPORT", diversity: 0.6 });
  await expectSameFeed(page, "recommend", [5], { among: impressions[0][0], diversity: 0 });
  await expectSameFeed(page, "similar", ["story-40", 8]);

  const ignored = await page.evaluate(async () => {
    const feed = await client.recommend(10);
    for (let showing = 0; showing < 8; showing++) await client.record(feed);
    await client.block({ category: "World" });
    return feed.map(({ id }) => id);
  });
  await python("new_reader", [...impressions, ...Array(8).fill([ignored, []])]);
  await python("call", "block", [], { category: "World" });
  await expectSameFeed(page, "recommend", [10]);
});

test("it gives the same feed after articles that were read have left the catalogue", async () => {
  const page = await newReader();
  const ids = Array.from({ length: 40 }, (_, place) => `story-${place}`);
  const impressions = ids.slice(0, 8).map((id): [string[], string[]] => [[id], [id]]);
  for (const each of impressions) await page.evaluate((terms) => client.record(...terms), each);
  await python("new_reader", impressions);
  await python("retire", ids);
  await python("call", "sync", [], {});
  await page.evaluate(() => client.sync());

  const next = await site.tab(page.context());
  await next.evaluate(() => client.ready());
  expect(await next.evaluate(() => client.article("story-3"))).toBeUndefined();
  await expectSameFeed(next, "similar", ["story-3", 5]);
  await expectSameFeed(next, "recommend", [10]);
});

test("it gives the same vectors and charges, and the aggregators sum both", async () => {
  const page = await newReader({ policy: { computeSeconds: 3 } });
  await python("new_reader", await browse(page, 6));
  for (const kind of ["training", "trending"]) {
    const before = await python<Total>("total", kind);
    const theirs = await python<{ upload: string; steps: number[]; spent: number }>("participate");
    expect(await page.evaluate(() => client.participate())).toMatchObject({
      status: "contributed",
    });
    const upload = site.uploads.at(-1) as string;
    const ours = await python<number[]>("unseal", upload);
    const pythons = await python<number[]>("unseal", theirs.upload);

    // Rounding moves a value by under one step, after the vector was shrunk to fit its limit.
    const along = ours.reduce((sum, value, place) => sum + value * theirs.steps[place], 0);
    const shrinking = along / squaredNorm(theirs.steps);
    const errors = theirs.steps.map((step, place) => Math.abs(ours[place] - shrinking * step));
    expect(shrinking).toBeGreaterThan(0.3);
    expect(errors.filter((error) => error > 1.2).length).toBeLessThan(4); // those cut to the range
    expect(Math.abs(Math.log(squaredNorm(ours) / squaredNorm(pythons)))).toBeLessThan(0.35);
    expect(upload.length).toBe(theirs.upload.length);

    const { spent } = await page.evaluate(() => client.budget());
    expect(spent).toBeCloseTo(await python("epsilon_of", site.uploads), 10);
    expect(spent).toBeCloseTo(theirs.spent, 1);
    expect(await python("total", kind)).toEqual({
      uploads: before.uploads + 2,
      sum: before.sum.map((value, place) => value + ours[place] + pythons[place]),
    });
  }
});
