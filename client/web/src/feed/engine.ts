/** What the feed's worker does. It holds public data only, and is handed the reader's each time. */

import type { Article, Recommendation } from "../article.js";
import { type FirstFeed, FirstFeedSchema } from "../generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../network/messages.js";
import { waitAtMost } from "../time.js";
import { rotatedSteps, rounded } from "../uploads/rounding.js";
import type { Offer } from "../uploads/task.js";
import { Catalogue } from "./catalogue.js";
import { type FeedRequest, fromFirstFeed, type Published, recommend, similar } from "./choosing.js";
import { contribution } from "./contribution.js";
import { contentOf, type Edition } from "./edition.js";
import type { Unsent } from "./examples.js";
import type { KeptArticle } from "./history.js";
import { Model } from "./model.js";
import { Reader, type ReaderRecords } from "./reader.js";
import { Signals } from "./signals.js";
import { articleOf } from "./stories.js";

// A feed waits this long for the runtime, and is then made without the model.
const PATIENCE_SECONDS = 2;

/** One edition in memory, and the work on it. */
export class Engine {
  #published: (Published & { modelName: string }) | undefined;
  #firstFeed: FirstFeed = parse(FirstFeedSchema, new Uint8Array());
  #starting: Promise<void> = Promise.resolve();

  /** Puts the first feed in use, ahead of the rest of its edition. */
  useFirstFeed(file: Uint8Array): void {
    this.#firstFeed = parse(FirstFeedSchema, file);
  }

  /** Puts an edition in use, and returns the articles that left. If it throws, the last one stays. */
  async use(edition: Edition): Promise<KeptArticle[]> {
    const last = this.#published;
    const { names } = edition;
    const catalogue = await Catalogue.read(edition, last?.catalogue);
    const model = new Model(edition, catalogue.dim, last?.model);
    const signals = new Signals(
      contentOf(edition, names.trends),
      contentOf(edition, names.editorial),
    );
    if (last?.model.isLoaded) await model.load();
    this.useFirstFeed(contentOf(edition, names.firstFeed));
    this.#published = { catalogue, model, signals, modelName: names.model };
    void last?.model.makeWayFor(model);
    return last?.catalogue.departedFrom(catalogue) ?? [];
  }

  /** Gets the model ready to run. Only this downloads the runtime, so no click can cause that. */
  startModel(): Promise<void> {
    this.#starting = this.#published?.model.load() ?? this.#starting;
    return this.#starting;
  }

  /** Returns a feed. A reader with no history gets the server's own, rather than wait. */
  async recommend(records: ReaderRecords, request: FeedRequest, now: number) {
    const reader = () => new Reader(records, this.#published?.catalogue);
    const standIn = () => fromFirstFeed(this.#firstFeed, reader(), request, now);
    if (!this.#published) return standIn();
    if (!this.#published.model.isLoaded) {
      const isEnough = standIn().length === request.count;
      const isNewReader = records.impressions.length === 0;
      if (!(isEnough && isNewReader)) await waitAtMost(PATIENCE_SECONDS, this.#starting);
      if (isEnough && !this.#published.model.isLoaded) return standIn();
    }
    return recommend(this.#published, reader(), request, now);
  }

  /** Returns the articles that are most like one. */
  similar(records: ReaderRecords, id: string, count: number): Recommendation[] {
    const catalogue = this.#published?.catalogue;
    return catalogue ? similar(catalogue, new Reader(records, catalogue), id, count) : [];
  }

  /** Returns an article that the catalogue or the first feed lists. */
  article(id: string): Article | undefined {
    const listed = this.#published?.catalogue.byId.get(id);
    const story = listed ?? this.#firstFeed.stories.find((each) => each.id === id);
    return story && articleOf(story);
  }

  /** Returns the categories of the live articles, each in its newest spelling, the largest first. */
  categories(): string[] {
    const counts = new Map<string, { name: string; articles: number }>();
    for (const { category, plainCategory } of this.#published?.catalogue.newest ?? []) {
      const count = counts.get(plainCategory) ?? { name: category, articles: 0 };
      count.articles += 1;
      if (plainCategory) counts.set(plainCategory, count);
    }
    const largestFirst = [...counts.values()].sort((one, other) => other.articles - one.articles);
    return largestFirst.map(({ name }) => name);
  }

  /** Returns the number of the model in use. */
  modelVersion(): number | undefined {
    return this.#published?.model.number;
  }

  /** Returns the reader's vector for a task, clipped, rotated and rounded. */
  async integers(records: ReaderRecords, offer: Offer, unsent: Unsent, squaredLimit: number) {
    const published = this.#published;
    const { task } = offer;
    if (!published || (task.kind === "training" && task.subject !== published.modelName)) {
      throw new Error("the task is for another model");
    }
    const reader = new Reader(records, published.catalogue);
    const vector = await contribution(published, reader, offer, unsent);
    if (vector.length !== task.length) throw new Error("the task is for vectors of another length");
    return rounded(task, rotatedSteps(task, vector), squaredLimit);
  }
}
