/** Importing this module defines `<fednews-feed>`. */

import { FeedElement } from "./page/feed-element.js";

export { FeedElement };

declare global {
  interface HTMLElementTagNameMap {
    "fednews-feed": FeedElement;
  }
}

if (!customElements.get("fednews-feed")) customElements.define("fednews-feed", FeedElement);
