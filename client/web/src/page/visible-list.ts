/** Recording what a reader really had on screen, and not all that a page holds. */

import { idOf } from "../arguments.js";
import type { ArticleOrId } from "../article.js";
import { randomBytes, toHex } from "../bytes.js";
import type { Client } from "../client.js";
import { ignoreStorageError } from "../errors.js";

// An article counts as seen once half of it has been in view for a second.
const SHARE_IN_VIEW = 0.5;
const DWELL_MILLISECONDS = 1000;

/** One list of articles on a page. All that is seen of it, and its clicks, make one impression. */
export class VisibleList {
  readonly #client: Client;
  readonly #view = toHex(randomBytes(8));
  readonly #articles = new Map<Element, ArticleOrId>(); // in the list's order
  readonly #inViewSince = new Map<Element, number>();
  readonly #seen = new Set<Element>();
  readonly #observer: IntersectionObserver;
  readonly #ending = new AbortController();
  readonly #stopListening: () => void;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(client: Client) {
    this.#client = client;
    const onIntersection = (entries: IntersectionObserverEntry[]) => this.#noteInView(entries);
    this.#observer = new IntersectionObserver(onIntersection, { threshold: SHARE_IN_VIEW });
    const { signal } = this.#ending;
    document.addEventListener("visibilitychange", () => this.#restartDwell(), { signal });
    // Otherwise the next scroll would store again a list that the reader has just erased.
    this.#stopListening = client.onChange(({ what }) => what === "erased" && this.#seen.clear());
  }

  /** Watches the element that shows an article. Add them in the order of the list. */
  add(element: Element, article: ArticleOrId): void {
    idOf(article);
    this.#articles.set(element, article);
    this.#observer.observe(element);
  }

  /** Stores a click on an article of the list. Wait for the promise before leaving the page. */
  click(article: ArticleOrId): Promise<void> {
    // A reader who clicks at once has still chosen among what was in view.
    for (const [element, each] of this.#articles) {
      if (this.#inViewSince.has(element) || idOf(each) === idOf(article)) this.#seen.add(element);
    }
    return this.#record([article]);
  }

  /** Stops watching. Call it when the list leaves the page. */
  close(): void {
    clearTimeout(this.#timer);
    this.#observer.disconnect();
    this.#ending.abort();
    this.#stopListening();
  }

  #noteInView(entries: IntersectionObserverEntry[]): void {
    for (const { target, intersectionRatio } of entries) {
      if (intersectionRatio >= SHARE_IN_VIEW) this.#inViewSince.set(target, performance.now());
      else this.#inViewSince.delete(target);
    }
    this.#noteSeen();
  }

  /** Time in a hidden tab is not time on screen. */
  #restartDwell(): void {
    for (const element of this.#inViewSince.keys()) {
      this.#inViewSince.set(element, performance.now());
    }
    this.#noteSeen();
  }

  /** Records the articles that have been in view for long enough, and waits for the others. */
  #noteSeen(): void {
    clearTimeout(this.#timer);
    if (document.hidden) return;
    const seenBefore = this.#seen.size;
    let wait = Infinity;
    for (const [element, since] of this.#inViewSince) {
      const left = since + DWELL_MILLISECONDS - performance.now();
      if (left <= 0) this.#seen.add(element);
      else wait = Math.min(wait, left);
    }
    if (this.#seen.size > seenBefore) this.#record([]).catch(ignoreStorageError);
    if (wait < Infinity) this.#timer = setTimeout(() => this.#noteSeen(), wait + 20);
  }

  #record(clicked: ArticleOrId[]): Promise<void> {
    const seen = [...this.#articles].filter(([element]) => this.#seen.has(element));
    const shown = seen.map(([, article]) => article);
    return this.#client.recordView(this.#view, shown, clicked);
  }
}
