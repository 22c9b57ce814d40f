/** docs/upload-vectors.json, which Python's SDK writes, against this one. */

import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { fromHex, sha256, toHex } from "../../src/bytes.js";
import { type Example, trainingExamples, unsentExamples } from "../../src/feed/examples.js";
import { ARITHMETIC, RESHAPING } from "../../src/feed/graph-checks.js";
import { clicksOf, eraseClick, record, showingsIn, within } from "../../src/feed/history.js";
import { needsGeneralScores, plainText, rank } from "../../src/feed/ranking.js";
import { TaskOfferSchema } from "../../src/generated/fednews/shared/uploads/uploads_pb.js";
import { Account } from "../../src/ledger/account.js";
import { Budget } from "../../src/ledger/accounting.js";
import { nextTick } from "../../src/ledger/pacing.js";
import { emptyLedger, spending } from "../../src/ledger/spending.js";
import { parse } from "../../src/network/messages.js";
import { checkedPolicy } from "../../src/policy.js";
import { blankRecords } from "../../src/store/store.js";
import { DAY } from "../../src/time.js";
import { rotatedSteps } from "../../src/uploads/rounding.js";
import { decodeOffer, windowName } from "../../src/uploads/task.js";
import { expectedClicks, type Report, trendVector } from "../../src/uploads/trend-codes.js";
import { prio3For } from "../../src/uploads/upload.js";

const file = new URL("../../../../docs/upload-vectors.json", import.meta.url);
const vectors = JSON.parse(readFileSync(file, "utf8"));
const offerIn = (hex: string) => decodeOffer(parse(TaskOfferSchema, fromHex(hex)));
const closeTo = (values: number[]) => values.map((value) => expect.closeTo(value, 4));

describe("an upload", () => {
  test.each([0, 1])("has the same task id, rotation and shares (%i)", async (place) => {
    const given = vectors.uploads[place];
    const { task } = await offerIn(given.offer);
    const { shifted_integers, nonce, randomness } = given;
    const shards = prio3For(task).shard(shifted_integers, fromHex(nonce), fromHex(randomness));
    expect(task.id).toBe(given.id);
    expect(rotatedSteps(task, given.vector)).toEqual(closeTo(given.steps));
    expect(toHex(shards.publicShare)).toBe(given.public_share);
    expect(toHex(shards.helperShare)).toBe(given.helper_share);
    expect(toHex(await sha256(shards.leaderShare))).toBe(given.leader_share_sha256);
  });

  test("to trending has the same vector", async () => {
    const { opens, name, impressions, vector } = vectors.trend_vector;
    const reports: Report[] = [];
    for (const { ids, scores, clicked } of impressions) {
      const isLone = ids.length === 1;
      for (const [place, expected] of expectedClicks(scores, 1).entries()) {
        reports.push({ id: ids[place], clicked: clicked[place], expected, isLone });
      }
    }
    expect(await windowName(opens)).toBe(name);
    expect(await trendVector(name, reports)).toEqual(closeTo(vector));
  });

  test("leaves at the same tick", () => {
    for (const [after, phase, every, tick] of vectors.ticks) {
      expect(nextTick(after, phase, every)).toBe(tick);
    }
  });
});

describe("the ledger", () => {
  test("has the same order and limit", () => {
    for (const [epsilon, delta, order, limit] of vectors.budgets) {
      const budget = new Budget(epsilon, delta);
      expect([budget.order, budget.renyiLimit]).toEqual([order, expect.closeTo(limit, 12)]);
    }
  });

  test.each([0, 1])("refuses, paces and charges alike (%i)", async (place) => {
    const { epsilon, renew_days, steps } = vectors.ledgers[place];
    const policy = checkedPolicy({ epsilon, renewDays: renew_days ?? undefined });
    const ledger = emptyLedger();
    for (const step of steps) {
      const account = new Account(ledger, policy, await offerIn(step.offer), step.now);
      expect(account.obstacle() ?? null).toBe(step.obstacle);
      if (step.obstacle) {
        expect(() => account.charge(step.integers)).toThrow(step.obstacle);
        continue;
      }
      expect(account.squaredLimit()).toBe(step.squared_limit);
      expect(account.charge(step.integers)).toEqual(step.sent);
      expect(spending(ledger, policy, step.now)).toMatchObject({
        spent: expect.closeTo(step.spent, 10),
        lifetimeEpsilon: expect.closeTo(step.lifetime_epsilon, 10),
        rounds: step.rounds,
        windows: step.windows,
        uploads: step.uploads,
      });
    }
  });
});

test("a history is merged, expired and cut alike", () => {
  const given = vectors.history;
  const retention = given.retention_days * DAY;
  const { history } = blankRecords();
  for (const { now, shown, clicked, forget } of given.calls) {
    const clicks = clicked.map((id: string) => ({ id, title: "" }));
    record(history, { shown, clicked: clicks }, now, retention);
    if (forget) eraseClick(history, forget);
  }
  const impressions = within(history, given.calls.at(-1).now - retention);
  const isKnown = (id: string) => !given.unknown.includes(id);
  const unsent = { ...given.unsent, loneSince: given.unsent.lone_since };
  const asInPython = (examples: Example[]) =>
    examples.map(({ shownAt, ...rest }) => ({ ...rest, shown_at: shownAt }));

  expect(clicksOf(impressions).map(({ id }) => id)).toEqual(given.clicks);
  expect(Object.fromEntries(showingsIn(impressions))).toEqual(given.showings);
  expect(asInPython(trainingExamples(impressions, given.shape, isKnown))).toEqual(given.training);
  expect(asInPython(unsentExamples(impressions, given.shape, isKnown, unsent))).toEqual(
    given.trending,
  );
});

describe("ranking", () => {
  test("compares headlines alike", () => {
    for (const [title, plain] of vectors.headlines) expect(plainText(title)).toBe(plain);
  });

  test("gives the same feeds and reasons", () => {
    const given = vectors.feeds;
    const vectorOf = (codes: number[]) => {
      return { codes: Int8Array.from(codes), step: given.step, appeal: 0, categoryNumber: 0 };
    };
    const candidates = (given.codes as number[][]).map((codes, place) => ({
      vector: vectorOf(codes),
      headline: String(given.headlines[place]),
      showings: given.showings[place],
      age: given.ages[place],
      trend: given.trend[place],
      boost: given.boost[place],
      popularity: given.popularity[place],
      pin: given.pin[place],
    }));
    for (const { clicks, count, diversity, picks } of given.cases) {
      const general = needsGeneralScores(clicks, diversity) ? given.general : undefined;
      const history = given.history.slice(0, clicks).map(vectorOf);
      const feed = rank(
        candidates,
        { personal: given.personal, general },
        history,
        count,
        diversity,
      );
      expect(feed.map((each) => [each.candidate, each.reason, each.click ?? null])).toEqual(picks);
    }
  });
});

test("graphs may have the same operators", () => {
  expect({ arithmetic: ARITHMETIC, reshaping: RESHAPING }).toEqual(vectors.operators);
});
