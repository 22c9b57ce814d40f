/** An open story, with more like it. It opens within the page, so no server learns of it. */

import { byId, element, say } from "./elements.js";
import { StoryList } from "./story-list.js";
import { kicker, picture, why } from "./story-parts.js";

const SIMILAR_STORIES = 4;
const NOT_STORED = "Your browser could not remember this story, so it may be offered again.";

/** The dialog in which a story is read. */
export class StoryView {
  #client;
  #dialog = byId("story");
  #similar;
  #article;
  #stored;

  /** `onClose` is called once the dialog has closed, and its last click is stored. */
  constructor(client, onClose) {
    const dialog = this.#dialog;
    this.#client = client;
    this.#similar = new StoryList(client, byId("similar"), (...click) => this.open(...click));
    byId("close").addEventListener("click", () => dialog.close());
    // Only the backdrop is the dialog itself, because its children cover the rest.
    dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
    dialog.addEventListener("close", async () => {
      if (dialog.open) return; // another story has been opened since
      this.#article = undefined;
      this.#similar.show([]);
      byId("story-text").replaceChildren();
      await this.#stored;
      onClose();
    });
    client.onChange(({ what }) => what === "erased" && dialog.close());
  }

  /** Shows a story at once. `storing` resolves when the click on it is stored. */
  async open(article, storing) {
    this.#article = article;
    this.#stored = storing.catch(() => say("story-problem", NOT_STORED));
    this.#show(article);
    await this.#stored;
    const similar = await this.#client.similar(article, SIMILAR_STORIES);
    if (this.#article === article) this.#similar.show(similar);
  }

  #show(article) {
    const title = element("h2", { id: "story-title", tabIndex: -1 }, article.title);
    const summary = element("p", { className: "summary" }, article.summary);
    byId("story-text").replaceChildren(
      picture(article),
      kicker(article),
      title,
      summary,
      why(article),
    );
    say("story-problem", "");
    this.#similar.show([]);
    this.#dialog.showModal();
    this.#dialog.scrollTop = 0;
    title.focus();
  }
}
