/** What a device refuses, and what it keeps to whatever it is given. */

import { deflateSync } from "node:zlib";
import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { safeUrl } from "../../src/arguments.js";
import { InputError, RefusalError } from "../../src/errors.js";
import { clicksOf, record } from "../../src/feed/history.js";
import { articleOf } from "../../src/feed/stories.js";
import { squaredNorm } from "../../src/feed/vectors.js";
import { TaskOfferSchema } from "../../src/generated/fednews/shared/uploads/uploads_pb.js";
import { inflate, MAX_FILE_BYTES } from "../../src/network/messages.js";
import { checkedPolicy } from "../../src/policy.js";
import { blankRecords } from "../../src/store/store.js";
import { DAY } from "../../src/time.js";
import { rotatedSteps, rounded } from "../../src/uploads/rounding.js";
import { decodeOffer } from "../../src/uploads/task.js";

function offerWith(terms: object) {
  const names = { subject: new Uint8Array(32), keyHash: new Uint8Array(32) };
  const shape = { length: 200, levels: 15, clip: 1, squaredBound: 1150n, variance: 1000n };
  const task = { ...names, ...shape, helperState: new Uint8Array(16), closes: 60n, ...terms };
  return decodeOffer(create(TaskOfferSchema, { task, turnSeconds: 1, maxTurns: 1 }));
}

test.each([
  [{ variance: 126n }, "variance"],
  [{ variance: 129n }, "variance"],
  [{ variance: 2n ** 48n + 2n }, "variance"],
  [{ levels: 14 }, "levels"],
  [{ clip: Number.NaN }, "clip"],
  [{ kind: 2 }, "malformed"],
  [{ subject: new Uint8Array(31) }, "malformed"],
  [{ opens: 60n }, "open for"],
  [{ length: 8193 }, "bits"],
])("a task with %o is refused", async (terms, cause) => {
  await expect(offerWith(terms)).rejects.toThrow(cause);
});

test("rounding keeps to any limit, keeps the mean, and leaves zeros alone", async () => {
  const { task } = await offerWith({});
  const vector = Array.from({ length: 200 }, (_, place) => 1e6 * Math.sin(place));
  const steps = rotatedSteps(task, vector);
  for (const limit of [0, 1, 30, 1e9]) {
    expect(squaredNorm(rounded(task, steps, limit))).toBeLessThanOrEqual(Math.min(limit, 1150));
  }
  // Of 40,000 draws, so the tolerance is over 20 standard deviations.
  const draws = Array.from({ length: 200 }, () => rounded(task, new Array(200).fill(-0.3), 1e9));
  expect(draws.flat().reduce((sum, each) => sum + each) / 40_000).toBeCloseTo(-0.3, 1);
  for (const value of [0, Number.NaN, Infinity]) {
    expect(squaredNorm(rounded(task, rotatedSteps(task, vector.fill(value)), 1e9))).toBe(0);
  }
});

test.each([
  { epsilon: "2" },
  { epsilon: Number.NaN },
  { delta: 0.01 },
  { helper: "abc" },
  { renew_days: 30 },
])("the policy %o is refused", (policy) => {
  expect(() => checkedPolicy(policy as object)).toThrow(InputError);
});

test("a server must be https, or on loopback", () => {
  expect(safeUrl("server", " https://news.example/feed/ ")).toBe("https://news.example/feed");
  for (const address of ["http://news.example", "news.example:443", "http://127.0.0.1.example"]) {
    expect(() => safeUrl("server", address)).toThrow("must be an https address");
  }
});

test("an app is given only web addresses, and only extra fields that are text", () => {
  const texts = { id: "a", title: "", category: "", published: 0, summary: "" };
  const unsafe = { url: "javascript:alert(1)", image: "data:,", extra: '{"a":"b","c":{}}' };
  const article = articleOf({ ...texts, ...unsafe });
  expect([article.url, article.image, article.extra]).toEqual(["", "", { a: "b" }]);
});

test("a file that unpacks to too much, or is cut off, is refused", async () => {
  await expect(inflate(deflateSync(Buffer.alloc(MAX_FILE_BYTES + 1)))).rejects.toThrow(
    RefusalError,
  );
  await expect(inflate(deflateSync("some text").subarray(0, 6))).rejects.toThrow(RefusalError);
});

test("a clock that leaps ahead erases nothing until it has run on for a day", () => {
  const { history } = blankRecords();
  const click = (id: string, day: number) => {
    record(history, { shown: [id], clicked: [{ id, title: "" }] }, day * DAY, 90 * DAY);
    return clicksOf(history.impressions).map((each) => `${each.id} ${each.time / DAY}`);
  };
  click("a", 1);
  expect(click("b", 5000)).toEqual(["a 1", "b 5000"]);
  expect(click("c", 2)).toEqual(["a 1", "b 2", "c 2"]);
  click("d", 200);
  expect(click("e", 201)).toEqual(["d 200", "e 201"]);
});
