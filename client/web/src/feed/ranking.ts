/** The rules that turn scores into a feed. docs/protocol.md states them, and Python follows them. */

import type { ReasonKind } from "../article.js";
import { HOUR } from "../time.js";
import { type ArticleVector, similarity } from "./vectors.js";

export const UNKNOWN_AGE = -1;
// Diversity chooses among this many of the best for each place in the feed.
const SHORTLIST = 20;
// A story keeps its place for this many showings. Each further one sinks it by a share of the span.
const FREE_SHOWINGS = 3;
const SINKING = 0.25;
// A history of n clicks chooses (n + 1) × PERCENT_A_CLICK of the places, until that is all of them.
const PERCENT_A_CLICK = 15;
// The least that is worth naming as a reason.
const RELATED = 0.25; // similarity to a click
const NOTABLE = 0.1; // score from trending or popularity
const NEW_HOURS = 24;

/** What moves an article in every reader's feed. The first three add to the model's score. */
export interface Signal {
  trend: number;
  boost: number;
  popularity: number;
  /** 1 for the first pinned article, 2 for the second, and 0 if it is not pinned. */
  pin: number;
}

/** An article that a feed may show. */
export interface Candidate extends Signal {
  vector: ArticleVector;
  /** Equal for articles that have the same headline. */
  headline: string;
  /** How often the reader has lately been shown it. */
  showings: number;
  age: number;
}

/** The model's scores for the candidates: for this reader, and if needed for one with no history. */
export interface Scores {
  personal: ArrayLike<number>;
  general?: ArrayLike<number>;
}

/** One place in a feed. For the reason "read", `click` is the most similar one of the history. */
export interface Pick {
  candidate: number;
  reason: ReasonKind;
  click?: number;
}

/** Returns the form in which headlines and categories are compared. */
export function plainText(text: string): string {
  return text.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
}

/** Returns an article's age in whole hours. A publication time of 0 is unknown. */
export function ageAt(moment: number, published: number): number {
  return published > 0 ? Math.max(0, Math.floor((moment - published) / HOUR)) : UNKNOWN_AGE;
}

/** Returns whether a history is so short that it chooses only some of the feed's places. */
export function needsGeneralScores(clicks: number, diversity: number): boolean {
  return diversity > 0 && clicks > 0 && personalPercent(clicks) < 100;
}

/** Returns the items in their order, without those whose headline has come before. */
export function distinct<Item>(items: Item[], headlineOf: (item: Item) => string): Item[] {
  const seen = new Set<string>();
  return items.filter((item) => {
    const isNew = !seen.has(headlineOf(item));
    seen.add(headlineOf(item));
    return isNew;
  });
}

/** Returns a feed of up to `count` candidates. `history` has the latest clicks, oldest first. */
export function rank(
  candidates: Candidate[],
  scores: Scores,
  history: (ArticleVector | undefined)[],
  count: number,
  diversity: number,
): Pick[] {
  const personal = new Shortlist(candidates, scores.personal, count, diversity);
  const general = scores.general && new Shortlist(candidates, scores.general, count, diversity);
  const feed: Pick[] = [];
  const place = (pick: Pick) => {
    feed.push(pick);
    personal.note(candidates[pick.candidate]);
    general?.note(candidates[pick.candidate]);
  };

  const pinned = [...candidates.keys()].filter((each) => candidates[each].pin);
  pinned.sort((first, second) => candidates[first].pin - candidates[second].pin);
  for (const candidate of distinct(pinned, (each) => candidates[each].headline).slice(0, count)) {
    place({ candidate, reason: "pinned" });
  }

  let personalPlaces = 0;
  for (let number = 1; feed.length < count; number++) {
    const isPersonal = 100 * personalPlaces < personalPercent(history.length) * number;
    if (isPersonal) personalPlaces += 1;
    const chooser = general && !isPersonal ? general : personal;
    const candidate = chooser.best();
    if (candidate === undefined) break;
    const clicks = chooser === personal ? history : [];
    place({ candidate, ...reasonFor(candidates[candidate], clicks) });
  }
  return feed;
}

/** The best candidates by one kind of score, which it chooses by maximal marginal relevance. */
class Shortlist {
  readonly #candidates: Candidate[];
  readonly #diversity: number;
  // `nearest` is a member's similarity to the most similar article in the feed.
  #members: { candidate: number; relevance: number; nearest: number }[];

  constructor(
    candidates: Candidate[],
    scores: ArrayLike<number>,
    count: number,
    diversity: number,
  ) {
    const merit = meritOf(candidates, scores);
    const bestFirst = [...merit.keys()].sort((first, second) => merit[second] - merit[first]);
    const best = distinct(bestFirst, (each) => candidates[each].headline);
    this.#candidates = candidates;
    this.#diversity = diversity;
    this.#members = best.slice(0, count * SHORTLIST).map((candidate) => ({
      candidate,
      relevance: (1 - diversity) * merit[candidate],
      nearest: 0,
    }));
  }

  /** Returns the candidate for the next place, unless all are used. */
  best(): number | undefined {
    const values = this.#members.map((each) => each.relevance - this.#diversity * each.nearest);
    return this.#members[placeOfLargest(values)]?.candidate;
  }

  /** Takes into account that this article is now in the feed. */
  note({ headline, vector }: Candidate): void {
    const candidates = this.#candidates;
    this.#members = this.#members.filter(
      (each) => candidates[each.candidate].headline !== headline,
    );
    if (!this.#diversity) return;
    for (const member of this.#members) {
      const near = similarity(candidates[member.candidate].vector, vector);
      if (near > member.nearest) member.nearest = near;
    }
  }
}

/** Returns the whole scores in units of their span, less what ignored stories have sunk. */
function meritOf(candidates: Candidate[], scores: ArrayLike<number>): number[] {
  const whole = candidates.map(
    ({ trend, boost, popularity }, place) => scores[place] + trend + boost + popularity,
  );
  const highest = whole.reduce((left, right) => Math.max(left, right), -Infinity);
  const lowest = whole.reduce((left, right) => Math.min(left, right), Infinity);
  const span = highest - lowest || 1;
  return candidates.map(
    ({ showings }, place) => whole[place] / span - SINKING * Math.max(0, showings - FREE_SHOWINGS),
  );
}

/** Names the first reason that holds. `clicks` are those that had a say. */
function reasonFor(
  candidate: Candidate,
  clicks: (ArticleVector | undefined)[],
): Omit<Pick, "candidate"> {
  if (candidate.boost > 0) return { reason: "boosted" };
  const similarities = clicks.map((click) => (click ? similarity(click, candidate.vector) : 0));
  const click = placeOfLargest(similarities);
  if (similarities[click] >= RELATED) return { reason: "read", click };
  if (candidate.trend >= NOTABLE) return { reason: "trending" };
  if (candidate.popularity >= NOTABLE) return { reason: "popular" };
  return { reason: candidate.age >= 0 && candidate.age < NEW_HOURS ? "new" : "other" };
}

function personalPercent(clicks: number): number {
  return PERCENT_A_CLICK * (clicks + 1);
}

/** Of equals, it returns the first. */
function placeOfLargest(values: number[]): number {
  return values.reduce((best, value, place) => (value > values[best] ? place : best), 0);
}
