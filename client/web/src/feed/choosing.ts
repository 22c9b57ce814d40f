/** Choosing one reader's feed: the candidates, and what the ranking rules are given. */

import type { Reason, ReasonKind, Recommendation } from "../article.js";
import type { FirstFeed } from "../generated/fednews/shared/gateway/gateway_pb.js";
import type { Catalogue } from "./catalogue.js";
import { showingsIn } from "./history.js";
import type { Model } from "./model.js";
import {
  ageAt,
  distinct,
  needsGeneralScores,
  plainText,
  rank,
  type Scores,
  type Signal,
} from "./ranking.js";
import type { Reader } from "./reader.js";
import { NO_SIGNAL, type Signals } from "./signals.js";
import { articleOf, headlineOf, type Story } from "./stories.js";
import { similarity } from "./vectors.js";

const FIRST_FEED_REASONS: ReasonKind[] = ["pinned", "boosted", "trending", "popular", "new"];

/** What an app asks for. The category is in its plain form. */
export interface FeedRequest {
  count: number;
  diversity: number;
  among: number | string[];
  category: string | undefined;
}

/** An edition in memory. */
export interface Published {
  catalogue: Catalogue;
  model: Model;
  signals: Signals;
}

/** Returns a feed, best first. While the model is not loaded, newer articles score higher. */
export async function recommend(
  { catalogue, model, signals }: Published,
  reader: Reader,
  request: FeedRequest,
  now: number,
): Promise<Recommendation[]> {
  const { count, diversity } = request;
  const signalOf = signals.at(now);
  const stories = candidateStories(catalogue, reader, request, signalOf);
  const clicks = model.isLoaded ? reader.clicks.slice(-model.shape.history) : [];
  const history = clicks.map(({ id }) => reader.held(id));
  const scores: Scores = { personal: stories.map((_, place) => -place / stories.length) };
  if (history.length) scores.personal = await model.scores(history, stories, now);
  else if (model.isLoaded) scores.personal = await model.generalScores(stories, now);
  if (needsGeneralScores(history.length, diversity)) {
    scores.general = await model.generalScores(stories, now);
  }

  const showings = showingsIn(reader.impressions);
  const candidates = stories.map((story) => ({
    vector: story,
    headline: story.headline,
    showings: showings.get(story.id) ?? 0,
    age: ageAt(now, story.published),
    ...(signalOf.get(story.id) ?? NO_SIGNAL),
  }));
  return rank(candidates, scores, history, count, diversity).map((pick) => {
    const reason: Reason = { kind: pick.reason };
    if (pick.click !== undefined) {
      const { id } = clicks[pick.click];
      reason.article = { id, title: reader.titleOf(id) };
    }
    return { ...articleOf(stories[pick.candidate]), reason };
  });
}

/** Returns the articles that are most like this one, or none if its vector is not held. */
export function similar(
  catalogue: Catalogue,
  reader: Reader,
  id: string,
  count: number,
): Recommendation[] {
  const article = reader.held(id);
  if (!article) return [];
  const headline = headlineOf(article);
  const closestFirst = catalogue.newest
    .filter((story) => story.headline !== headline && reader.mayBeOffered(story))
    .map((story) => ({ story, nearness: similarity(story, article) }))
    .sort((first, second) => second.nearness - first.nearness);
  const chosen = distinct(closestFirst, ({ story }) => story.headline).slice(0, count);
  const reason: Reason = { kind: "similar", article: { id, title: article.title } };
  return chosen.map(({ story }) => ({ ...articleOf(story), reason }));
}

/** Returns what suits a request of the server's feed for a reader with no history. */
export function fromFirstFeed(
  firstFeed: FirstFeed,
  reader: Reader,
  { count, among, category }: FeedRequest,
  now: number,
): Recommendation[] {
  const stories = firstFeed.stories.filter((story) => {
    const { id, until } = story;
    const plainCategory = plainText(story.category);
    return (
      (!until || now < until) &&
      (category === undefined || category === plainCategory) &&
      (typeof among === "number" || among.includes(id)) &&
      reader.mayBeOffered({ id, headline: headlineOf(story), plainCategory })
    );
  });
  return stories.slice(0, count).map((story) => {
    const kind = FIRST_FEED_REASONS.find((each) => each === story.reason) ?? "other";
    return { ...articleOf(story), reason: { kind } };
  });
}

function candidateStories(
  catalogue: Catalogue,
  reader: Reader,
  { count, among, category }: FeedRequest,
  signalOf: Map<string, Signal>,
): Story[] {
  const eligible = catalogue.newest.filter(
    (story) =>
      (category === undefined || category === story.plainCategory) && reader.mayBeOffered(story),
  );
  if (typeof among !== "number") {
    const byId = new Map(eligible.map((story) => [story.id, story]));
    return among.flatMap((id) => byId.get(id) ?? []);
  }
  const isRaised = ({ id }: Story) => {
    const signal = signalOf.get(id);
    return signal && Math.max(signal.trend, signal.boost, signal.popularity, signal.pin) > 0;
  };
  return eligible.filter((story, place) => place < Math.max(among, count) || isRaised(story));
}
