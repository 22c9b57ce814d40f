/** The feed, and what the page says of it. It never moves under the reader by itself. */

import { byId, say } from "./elements.js";
import { StoryList } from "./story-list.js";

const STORIES = 13; // the lead, and rows of two or three
// Above the SDK's default, since a front page should range more widely than a list of picks.
const DIVERSITY = 0.4;
const LOADING = "Loading the news…";
const NOTHING_LEFT = "There are no more stories here.";
const NO_NEWS = "The news cannot be loaded just now. This page will keep trying.";
const OLD_NEWS = "We cannot reach the newsroom just now, so these are the stories on your device.";
const NOW_PERSONAL = "Your personal picks are ready.";
const NEW_MODEL = "Readers have trained a new model.";

/** The stories of the chosen section. */
export class FrontPage {
  #client;
  #stories;
  #category;
  #modelVersion; // that chose the stories on the page
  #isUnreachable = false;
  #refreshes = 0;

  /** `onOpen` is as for `StoryList`. */
  constructor(client, onOpen) {
    this.#client = client;
    this.#stories = new StoryList(client, byId("feed"), onOpen);
    client.onChange(({ what }) => {
      if (what === "erased") this.refresh(); // in this tab, or in another
      if (what === "feed") this.#isUnreachable = false;
      if (what === "feed" || what === "model") this.#offerUpdate();
    });
    byId("update").addEventListener("click", () => {
      this.#stories.focus(0); // the button is about to go
      this.refresh();
    });
  }

  /** Shows one category, or all of them if it is undefined. */
  showSection(category) {
    this.#category = category;
    this.refresh();
  }

  /** Ranks again, and shows the result. */
  async refresh() {
    const refresh = ++this.#refreshes;
    const { articles, modelVersion } = await this.#rank();
    if (refresh !== this.#refreshes) return; // a later one has begun
    this.#modelVersion = modelVersion;
    this.#stories.show(articles);
    this.#announce("");
    this.#showState();
  }

  /** Takes note of how a call to the server went. Its details are for developers only. */
  noteOutcome({ status, reason }) {
    const hasNoNews = this.#modelVersion === undefined;
    this.#isUnreachable = status === "offline" || (status === "refused" && hasNoNews);
    if (status !== "contributed" && status !== "idle") console.warn(`fednews: ${reason}`);
    this.#showState();
  }

  async #rank() {
    const options = { category: this.#category, diversity: DIVERSITY };
    try {
      const articles = await this.#client.recommend(STORIES, options);
      return { articles, modelVersion: await this.#client.modelVersion() };
    } catch (error) {
      console.error(error);
      this.#isUnreachable = true;
      return { articles: [], modelVersion: this.#modelVersion };
    }
  }

  /** Fills a page that has gaps. Otherwise it says what is new, and lets the reader decide. */
  async #offerUpdate() {
    if (this.#stories.articles.length < STORIES) return this.refresh();
    const { articles, modelVersion } = await this.#rank();
    const shown = this.#stories.articles;
    const known = withReason("trending", shown).map(({ id }) => id);
    const trend = withReason("trending", articles).find(({ id }) => !known.includes(id));
    // On a slow device, the page may have been made before the model had started.
    const isNowPersonal = withReason("read", articles).length && !withReason("read", shown).length;
    this.#modelVersion ??= modelVersion;

    if (trend) this.#announce(`Trending: ${trend.title}`);
    else if (isNowPersonal) this.#announce(NOW_PERSONAL);
    else if (modelVersion !== this.#modelVersion) this.#announce(NEW_MODEL);
    this.#showState();
  }

  #announce(news) {
    say("bulletin", news);
    byId("update").hidden = !news;
  }

  #showState() {
    const isEmpty = this.#stories.articles.length === 0;
    let problem = "";
    let placeholder = "";
    if (this.#isUnreachable) problem = isEmpty ? NO_NEWS : OLD_NEWS;
    else if (isEmpty) placeholder = this.#modelVersion === undefined ? LOADING : NOTHING_LEFT;
    say("problem", problem);
    say("placeholder", placeholder);
  }
}

function withReason(kind, articles) {
  return articles.filter(({ reason }) => reason.kind === kind);
}
