/** What a reader was shown and clicked. It never leaves the device. */

import { HOUR } from "../time.js";
import { type Clock, trustedTime } from "./clock.js";
import type { ArticleVector } from "./vectors.js";

/** A list that is recorded again this soon is still the same impression. */
export const SAME_IMPRESSION_SECONDS = HOUR;
// Showings are counted in this many of the latest impressions, and this far down each list.
const COUNTED_IMPRESSIONS = 100;
const COUNTED_PLACES = 100;
// Vectors are kept for all articles of this many of the latest impressions that have a click.
const IMPRESSIONS_WITH_VECTORS = 64;

/** One click. Its `number` orders it among all the reader's clicks. */
export interface StoredClick {
  id: string;
  title: string;
  time: number;
  number: number;
}

/** One list that was shown, and the clicks on it. */
export interface Impression {
  time: number;
  /** Its ids, as a JSON array. One string is far quicker to store and to copy than many. */
  shown: string;
  showings: number;
  clicks: StoredClick[];
  /** The name of the list on screen that it comes from, if that may still grow. */
  view?: string;
}

/** What a device keeps of an article that has left the catalogue. */
export interface KeptArticle extends ArticleVector {
  id: string;
  title: string;
  published: number;
  space: string;
}

/** The stored history. Impressions are oldest first. */
export interface History {
  impressions: Impression[];
  /** How many were ever recorded. */
  clicks: number;
  kept: KeptArticle[];
  clock: Clock;
}

/** What an app reports of one list. */
export interface Sighting {
  shown: string[];
  clicked: { id: string; title: string }[];
  view?: string;
}

/** Returns the ids that an impression showed. */
export function shownIn(impression: Impression): string[] {
  return JSON.parse(impression.shown);
}

/**
 * Stores an impression, or adds to a recent one of the same list.
 *
 * What is added is the clicks, or another showing if there are none. A click on a list is stored
 * once, and keeps its first time. A view is one impression, whose list grows as it is scrolled.
 */
export function record(history: History, sighting: Sighting, now: number, retention: number): void {
  expire(history, now, retention);
  const { clicked, view } = sighting;
  const shown = JSON.stringify(sighting.shown);
  const isSame = (each: Impression) => (view ? each.view === view : each.shown === shown);
  const earlier = within(history, now - retention).filter(isSame);
  const alreadyClicked = new Set(clicksOf(earlier).map(({ id }) => id));
  let impression = earlier.findLast(({ time }) => time > now - SAME_IMPRESSION_SECONDS);
  if (!impression) {
    impression = { time: now, shown, showings: 1, clicks: [], view };
    history.impressions.push(impression);
  } else if (view) {
    impression.shown = shown;
  } else if (!clicked.length) {
    impression.showings += 1;
  }
  for (const { id, title } of clicked.filter((each) => !alreadyClicked.has(each.id))) {
    history.clicks += 1;
    impression.clicks.push({ id, title, time: now, number: history.clicks });
  }
}

/** Erases what is past its retention by a time that can be trusted, and what is no longer read. */
export function expire(history: History, now: number, retention: number): void {
  const leap = history.clock.doubted;
  const oldest = trustedTime(history.clock, now) - retention;
  if (leap !== undefined && now < leap && history.clock.doubted === undefined) {
    redateAfterFalseLeap(history, leap, now);
  }
  const young = within(history, oldest);
  const hasExpired = young.length < history.impressions.length;
  // A list with no click serves only to count showings.
  const firstCounted = young.length - COUNTED_IMPRESSIONS;
  history.impressions = young.filter((each, place) => each.clicks.length || place >= firstCounted);
  if (hasExpired) keep(history, []);
}

/** Erases the clicks on one article. It also leaves their lists, or it would seem passed over. */
export function eraseClick(history: History, article: string): void {
  for (const impression of history.impressions) {
    if (!impression.clicks.some(({ id }) => id === article)) continue;
    impression.clicks = impression.clicks.filter(({ id }) => id !== article);
    impression.shown = JSON.stringify(shownIn(impression).filter((id) => id !== article));
  }
  history.impressions = history.impressions.filter(({ shown }) => shown !== "[]");
  history.kept = history.kept.filter(({ id }) => id !== article);
}

/** Of the articles that have left the catalogue, now or earlier, keeps those that are still read. */
export function keep(history: History, departed: KeptArticle[]): void {
  const withClicks = history.impressions.filter(({ clicks }) => clicks.length);
  const clicked = clicksOf(withClicks).map(({ id }) => id);
  const shown = withClicks.slice(-IMPRESSIONS_WITH_VECTORS).flatMap(shownIn);
  const needed = new Set([...clicked, ...shown]);
  const latest = new Map([...history.kept, ...departed].map((each) => [each.id, each]));
  history.kept = [...latest.values()].filter(({ id }) => needed.has(id));
}

/** Returns the impressions after `oldest` and up to `newest`. */
export function within(history: History, oldest: number, newest = Infinity): Impression[] {
  return history.impressions.filter(({ time }) => time > oldest && time <= newest);
}

/** Returns the clicks of these impressions, oldest first. */
export function clicksOf(impressions: Impression[]): StoredClick[] {
  const clicks = impressions.flatMap((impression) => impression.clicks);
  return clicks.sort((first, second) => first.number - second.number);
}

/** Returns how often each article has lately been shown. */
export function showingsIn(impressions: Impression[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const impression of impressions.slice(-COUNTED_IMPRESSIONS)) {
    for (const id of shownIn(impression).slice(0, COUNTED_PLACES)) {
      counts.set(id, (counts.get(id) ?? 0) + impression.showings);
    }
  }
  return counts;
}

/** Moves what was dated after the leap back to now, or it would outlive its retention. */
function redateAfterFalseLeap(history: History, leap: number, now: number): void {
  for (const dated of [...history.impressions, ...clicksOf(history.impressions)]) {
    if (dated.time >= leap) dated.time = now;
  }
}
