/** `<fednews-feed>`, as a reader meets it. */

import type { BrowserContext, Page } from "playwright-core";
import { expect, test } from "vitest";
import type { History } from "../../src/feed/history.js";
import { counterpart, newBrowser, python, site } from "../support/scene.js";

async function visit(context: BrowserContext, attributes = "") {
  const settings = `server="${site.relay}" token="open" helper="${counterpart.helper}"`;
  const script = '<script type="module" src="/fednews/element.js"></script>';
  const feed = `<fednews-feed ${settings} ${attributes}></fednews-feed>`;
  site.pages.set("/front", `<!doctype html>${script}${feed}`);
  const page = await context.newPage();
  await page.setViewportSize({ width: 800, height: 400 });
  await page.goto(`${site.url}/front`);
  return page;
}

const titles = (page: Page) => page.locator("[part=title]");

/** Returns each stored impression's ids and clicks. */
function impressions(page: Page) {
  return page.evaluate(async () => {
    const result = <Value>(request: IDBRequest<Value>) =>
      new Promise<Value>((resolve) =>
        request.addEventListener("success", () => resolve(request.result)),
      );
    const database = await result(indexedDB.open("fednews"));
    const records = database.transaction("records").objectStore("records");
    const history: History | undefined = await result(records.get("history"));
    database.close();
    return (history?.impressions ?? []).map(({ shown, clicks }) => ({
      shown: JSON.parse(shown) as string[],
      clicked: clicks.map(({ title }) => title),
    }));
  });
}

test("it records only what was on screen, as one impression, and a double click once", async () => {
  const page = await visit(await newBrowser(), 'count="20"');
  await expect.poll(() => titles(page).count()).toBe(20);
  await page.evaluate(() => addEventListener("fednews-open", (event) => event.preventDefault()));
  await expect.poll(() => impressions(page)).toHaveLength(1);
  const [{ shown: top }] = await impressions(page);
  expect(top.length).toBeLessThan(7);

  const last = titles(page).last();
  await last.scrollIntoViewIfNeeded();
  await expect.poll(async () => (await impressions(page))[0].shown).not.toEqual(top);
  await last.dblclick();
  const clicked = [await last.textContent()];
  await expect.poll(() => impressions(page)).toEqual([{ shown: expect.anything(), clicked }]);
  const [{ shown }] = await impressions(page);
  expect(shown.slice(0, top.length)).toEqual(top);
  expect(shown.length).toBeLessThan(14);
});

test("a click is stored before its link is followed, and erasing reaches another tab", async () => {
  await python("add", "local", { title: "A local story", url: `${site.url}/` });
  const context = await newBrowser();
  const page = await visit(context);
  await page.getByText("A local story").press("Enter");
  await page.waitForURL(`${site.url}/`);
  expect((await impressions(page))[0].clicked).toEqual(["A local story"]);

  const other = await visit(context);
  await expect.poll(() => titles(other).count()).toBe(10);
  expect(await titles(other).allTextContents()).not.toContain("A local story");
  await titles(other).nth(3).focus();
  await (await site.tab(context)).evaluate(() => client.forget());
  await expect.poll(() => titles(other).allTextContents()).toContain("A local story");
  expect(
    await titles(other)
      .nth(3)
      .evaluate((link) => link.matches(":focus")),
  ).toBe(true);
});

test("markup stays text, a script's address is no link, and the page can style it", async () => {
  const title = '<img src=x onerror="alert(1)"> & <b>bold</b>';
  await python("add", "markup", {
    title,
    summary: "<script>1</script>",
    url: "javascript:alert(1)",
  });
  const page = await visit(await newBrowser());
  const story = page.locator("[part=story]", { hasText: title });
  expect(await story.locator("[part=summary]").textContent()).toBe("<script>1</script>");
  expect(await story.locator("img, b, script, [href]").count()).toBe(0);

  const colour = await story.locator("[part=title]").evaluate((link) => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("fednews-feed::part(title) { color: rgb(1, 2, 3) }");
    document.adoptedStyleSheets = [sheet];
    return getComputedStyle(link).color;
  });
  expect(colour).toBe("rgb(1, 2, 3)");
});

test("a reader who returns after a while gets the news that has come since", async () => {
  const context = await newBrowser();
  const earlier = await site.tab(context);
  await earlier.clock.setSystemTime(Date.now() - 600_000);
  await earlier.evaluate(() => client.sync());
  await earlier.clock.setSystemTime(Date.now());
  await earlier.close();
  await python("add", "overnight", { title: "Overnight news" });

  const gate = site.holdLeader();
  const page = await visit(context);
  await expect.poll(() => titles(page).count()).toBe(10);
  gate.open();
  await expect.poll(() => titles(page).allTextContents()).toContain("Overnight news");
});

test("a first visit with no server says so in plain words", async () => {
  site.isLeaderDown = true;
  const page = await visit(await newBrowser());
  const status = () => page.getByRole("status").textContent();
  await expect.poll(status).toBe("The news cannot be loaded just now.");
});
