/** One reader's view of a catalogue: which vectors they hold, and what they may be offered. */

import type { Blocked } from "./blocks.js";
import type { Catalogue } from "./catalogue.js";
import { clicksOf, type Impression, type KeptArticle, type StoredClick } from "./history.js";
import { headlineOf, type Story } from "./stories.js";

/** The part of the reader's store that a piece of work may read. */
export interface ReaderRecords {
  impressions: Impression[];
  kept: KeptArticle[];
  blocked: Blocked;
}

/** A reader's records, joined with the catalogue if one has arrived. */
export class Reader {
  readonly impressions: Impression[];
  /** Oldest first. */
  readonly clicks: StoredClick[];
  readonly #catalogue: Catalogue | undefined;
  readonly #kept: Map<string, KeptArticle>;
  readonly #hiddenIds: Set<string>;
  readonly #hiddenHeadlines: Set<string>;
  readonly #hiddenCategories: Set<string>;

  constructor({ impressions, kept, blocked }: ReaderRecords, catalogue: Catalogue | undefined) {
    const fitting = kept.filter(
      ({ space, codes }) => space === catalogue?.space && codes.length === catalogue.dim,
    );
    this.impressions = impressions;
    this.clicks = clicksOf(impressions);
    this.#catalogue = catalogue;
    this.#kept = new Map(fitting.map((each) => [each.id, each]));
    this.#hiddenIds = new Set([...blocked.articles, ...this.clicks.map(({ id }) => id)]);
    this.#hiddenCategories = new Set(blocked.categories);
    // An article may have had another title when it was read, and both count.
    const read = this.clicks.flatMap((click) => [click, this.held(click.id) ?? click]);
    this.#hiddenHeadlines = new Set(read.map(headlineOf));
  }

  /** Returns an article with its vector, from the catalogue or else from those that were kept. */
  held(id: string): Story | KeptArticle | undefined {
    return this.#catalogue?.byId.get(id) ?? this.#kept.get(id);
  }

  /** Returns an article's title, from the catalogue or else from a click on it. */
  titleOf(id: string): string {
    return (this.held(id) ?? this.clicks.findLast((click) => click.id === id))?.title ?? "";
  }

  /** Returns whether an article is neither read nor blocked. */
  mayBeOffered(story: Pick<Story, "id" | "headline" | "plainCategory">): boolean {
    return !(
      this.#hiddenIds.has(story.id) ||
      this.#hiddenHeadlines.has(story.headline) ||
      this.#hiddenCategories.has(story.plainCategory)
    );
  }
}
