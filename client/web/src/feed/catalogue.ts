/** The catalogue in a device's memory. A new one shares unchanged files with the last. */

import { bitAt, toHex } from "../bytes.js";
import { ManifestSchema } from "../generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../network/messages.js";
import { contentOf, type Edition } from "./edition.js";
import type { KeptArticle } from "./history.js";
import { readBundle, type Story } from "./stories.js";

/** The articles of one manifest. */
export class Catalogue {
  /** Vectors from catalogues with the same space can be used together. */
  readonly space: string;
  readonly dim: number;
  /** Every article that is listed. Of a corrected one, it has the later entry. */
  readonly byId = new Map<string, Story>();
  /** The articles that are not retired, newest first. */
  newest: Story[] = [];
  readonly #bundles = new Map<string, Story[]>();

  private constructor(space: string, dim: number) {
    this.space = space;
    this.dim = dim;
  }

  /** Reads an edition's catalogue. */
  static async read(edition: Edition, last?: Catalogue): Promise<Catalogue> {
    const { entries, space, dim } = parse(
      ManifestSchema,
      contentOf(edition, edition.names.manifest),
    );
    const catalogue = new Catalogue(toHex(space), dim);
    const unchanged = last ? last.#bundles : new Map<string, Story[]>();
    const live: Story[] = [];
    for (const { name, details, articles, retired } of entries) {
      const key = [toHex(name), toHex(details), articles, dim].join();
      const stories =
        unchanged.get(key) ??
        (await readBundle(contentOf(edition, name), contentOf(edition, details), articles, dim));
      catalogue.#bundles.set(key, stories);
      for (const [row, story] of stories.entries()) {
        catalogue.byId.set(story.id, story);
        if (!bitAt(retired, row)) live.push(story);
      }
    }
    const latest = live.filter((story) => catalogue.byId.get(story.id) === story);
    catalogue.newest = latest.sort((first, second) => first.published - second.published).reverse();
    return catalogue;
  }

  /** Returns what may be kept of the articles that `next` no longer lists. */
  departedFrom(next: Catalogue): KeptArticle[] {
    const { space } = this;
    if (next.space !== space) return [];
    const departed = [...this.byId.values()].filter(({ id }) => !next.byId.has(id));
    return departed.map(({ id, title, published, codes, step, appeal, categoryNumber }) => {
      // A copy, or storing the view would store its whole file.
      return { id, title, published, space, codes: codes.slice(), step, appeal, categoryNumber };
    });
  }
}
