/** A list of stories on the page. It records what the reader saw of it, and what they opened. */

import { element } from "./elements.js";
import { VisibleList } from "./fednews-web/index.js";
import { kicker, picture, why } from "./story-parts.js";

/** Fills one `<ol>` with stories. */
export class StoryList {
  /** The stories that it shows. */
  articles = [];
  #client;
  #list;
  #onOpen;
  #visible;

  /** `onOpen` is given the story, and a promise that resolves once the click is stored. */
  constructor(client, list, onOpen) {
    this.#client = client;
    this.#list = list;
    this.#onOpen = onOpen;
  }

  /** Replaces the stories. If one had the focus, the story that takes its place gets it. */
  show(articles) {
    const focused = this.#buttons().indexOf(document.activeElement);
    this.#visible?.close();
    this.#visible = new VisibleList(this.#client);
    this.articles = articles;
    this.#list.replaceChildren(...articles.map((article) => this.#card(article)));
    if (focused >= 0) this.focus(focused);
  }

  /** Gives the focus to the story in this place, or else to the last one. */
  focus(place) {
    this.#buttons()[Math.min(place, this.articles.length - 1)]?.focus({ preventScroll: true });
  }

  #buttons() {
    return [...this.#list.querySelectorAll("button")];
  }

  #card(article) {
    const onclick = () => this.#onOpen(article, this.#visible.click(article));
    const button = element("button", { type: "button", onclick }, article.title);
    const text = element(
      "div",
      { className: "text" },
      kicker(article),
      element("h3", { className: "headline" }, button),
      element("p", { className: "summary" }, article.summary),
      why(article),
    );
    const card = element("li", { className: "story" }, picture(article), text);
    this.#visible.add(card, article);
    return card;
  }
}
