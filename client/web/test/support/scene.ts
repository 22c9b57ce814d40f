/** What each test in a browser starts with: a site of its own, and readers who visit it. */

import type { Browser, BrowserContext, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, beforeEach, expect, inject } from "vitest";
import type { ClientOptions } from "../../src/index.js";
import { ask } from "./counterpart.js";
import { launchChromium, Site } from "./site.js";

export const counterpart = inject("counterpart");
export let site: Site;
let browser: Browser;
let errors: string[];

beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser.close());
beforeEach(async () => {
  site = await new Site(counterpart).start();
  errors = [];
});
afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  site.stop();
  expect(errors).toEqual([]);
});

/** Calls a method of Python's `Counterpart`. */
export function python<Result>(method: string, ...terms: unknown[]): Promise<Result> {
  return ask(counterpart, method, ...terms);
}

/** Returns a new reader's browser. An uncaught error or a breach of the CSP fails the test. */
export async function newBrowser(): Promise<BrowserContext> {
  const context = await browser.newContext();
  context.on("weberror", (thrown) => errors.push(String(thrown.error())));
  context.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) errors.push(message.text());
  });
  return context;
}

/** Returns the tab of a new reader who has synced, and whose model runs. */
export async function newReader(options: ClientOptions = {}): Promise<Page> {
  const page = await site.tab(await newBrowser(), options);
  await page.evaluate(() => client.sync().then(() => client.ready()));
  return page;
}

/** Has a reader open the third story of each of some feeds, and returns those impressions. */
export function browse(page: Page, feeds: number) {
  return page.evaluate(async (count) => {
    const impressions: [string[], string[]][] = [];
    while (impressions.length < count) {
      const feed = await client.recommend(6);
      await client.record(feed, [feed[2]]);
      impressions.push([feed.map(({ id }) => id), [feed[2].id]]);
    }
    return impressions;
  }, feeds);
}

/** Returns the ids in a reader's feed. */
export function feedOf(page: Page): Promise<string[]> {
  return page.evaluate(async () => (await client.recommend(10)).map(({ id }) => id));
}
