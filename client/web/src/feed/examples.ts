/** Cutting a reader's impressions to the fixed sizes that the graphs take. */

import { clicksOf, type Impression, SAME_IMPRESSION_SECONDS, shownIn } from "./history.js";

const MAX_CLICKS = 4; // of one impression
const MAX_TREND_CANDIDATES = 250;

/** The sizes that a device cuts its data to, so that its work has a public bound. */
export interface InputShape {
  history: number;
  impressions: number;
  candidates: number;
}

/** One impression to learn from: the clicks before it, what it showed and what was clicked. */
export interface Example {
  history: string[];
  candidates: string[];
  clicked: boolean[];
  shownAt: number;
}

/** The times of the clicks that an upload to a trending task reports. */
export interface Unsent {
  since: number;
  /** For a click with nothing else to choose, which goes stale sooner. */
  loneSince: number;
  until: number;
}

/** Tells whether an article has a vector. */
type IsKnown = (id: string) => boolean;

/** Returns the latest impressions that had both a click and a choice, the newest first. */
export function trainingExamples(
  impressions: Impression[],
  shape: InputShape,
  isKnown: IsKnown,
): Example[] {
  return cut(impressions, shape, isKnown, { since: 0, loneSince: Infinity, until: Infinity });
}

/** Returns the latest impressions with unsent clicks, with or without a choice. */
export function unsentExamples(
  impressions: Impression[],
  shape: InputShape,
  isKnown: IsKnown,
  unsent: Unsent,
): Example[] {
  return cut(impressions, { ...shape, candidates: MAX_TREND_CANDIDATES }, isKnown, unsent);
}

function cut(impressions: Impression[], shape: InputShape, isKnown: IsKnown, unsent: Unsent) {
  const mostClicks = Math.min(MAX_CLICKS, Math.floor(shape.candidates / 2));
  const examples: Example[] = [];
  for (const [place, impression] of [...impressions.entries()].reverse()) {
    if (examples.length === shape.impressions) break;
    const isStale = impression.time <= unsent.since - SAME_IMPRESSION_SECONDS;
    if (isStale || !impression.clicks.length) continue;
    const clickedAt = new Map(impression.clicks.map(({ id, time }) => [id, time]));
    const shown = shownIn(impression).filter(isKnown);
    const skips = shown.filter((id) => !clickedAt.has(id));
    const first = skips.length ? unsent.since : unsent.loneSince;
    // A click that was sent before is no longer among its impression's candidates.
    const clicks = shown.filter((id) => {
      const time = clickedAt.get(id);
      return time !== undefined && first <= time && time < unsent.until;
    });
    if (!clicks.length) continue;
    const candidates = [...clicks.slice(0, mostClicks), ...skips].slice(0, shape.candidates);
    const earlier = clicksOf(impressions.slice(0, place)).slice(-shape.history);
    examples.push({
      history: earlier.map(({ id }) => id),
      candidates,
      clicked: candidates.map((id) => clickedAt.has(id)),
      shownAt: impression.time,
    });
  }
  return examples;
}
