/** The parts of a story that both a list and the open story show. */

import { element } from "./elements.js";
import { explain } from "./fednews-web/index.js";
import { age, capitalised } from "./wording.js";

/** Returns the line above a headline: its section and its age. */
export function kicker({ category, published }) {
  const line = element("p", { className: "kicker" }, element("b", {}, capitalised(category)));
  if (published) {
    line.append(element("time", { dateTime: published.toISOString() }, age(published)));
  }
  return line;
}

/** Returns the line that says why a story was chosen. */
export function why({ reason }) {
  return element("p", { className: `why why-${reason.kind}` }, explain(reason));
}

/**
 * Returns the drawing for a story's section. All of them are in one file, because a request for
 * a single picture would tell its host what the reader is shown.
 */
export function picture({ category }) {
  const frame = element("div", { className: "picture" });
  frame.dataset.section = category;
  return frame;
}
