/** The markup and the default style of `<fednews-feed>`. The publisher's words stay text. */

import { explain, type Recommendation } from "../article.js";
import { DAY, HOUR } from "../time.js";

/** Fonts and colours come from the page. It can restyle each part with `::part`. */
export const STYLE = `
  :host { display: block }
  :host([hidden]), :empty:not(img, [role]) { display: none }
  ol { list-style: none; margin: 0; padding: 0 }
  li { padding: .75em 0; border-bottom: 1px solid #8884; overflow-wrap: anywhere }
  img { display: block; width: 100%; aspect-ratio: 16 / 9; object-fit: cover }
  a { color: inherit; font-size: 1.1em; font-weight: 600; text-decoration: none; cursor: pointer }
  a:hover, a:focus-visible { text-decoration: underline }
  p { margin: .25em 0 0 }
  [part=details] { display: flex; flex-wrap: wrap; column-gap: 1em; font-size: .85em; opacity: .75 }
`;

/** Returns an element with this part name and these children. */
export function part<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  name: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  element.setAttribute("part", name);
  element.append(...children.filter(Boolean));
  return element;
}

/** Returns an article's entry in the list, and the link in it. */
export function storyCard(article: Recommendation, withPicture: boolean) {
  const link = part("a", "title", article.title);
  if (article.url) link.href = article.url;
  else Object.assign(link, { tabIndex: 0, role: "link" });

  const age = part("time", "age");
  if (article.published) {
    age.dateTime = article.published.toISOString();
    age.textContent = ageInWords(article.published);
  }
  const category = part("span", "category", article.category);
  const reason = part("span", "reason", explain(article.reason));
  const details = part("p", "details", category, age, reason);
  const card = part("li", "story", link, part("p", "summary", article.summary), details);
  if (withPicture && article.image) {
    const picture = part("img", "picture");
    Object.assign(picture, { alt: "", referrerPolicy: "no-referrer", src: article.image });
    card.prepend(picture);
  }
  return { card, link };
}

function ageInWords(published: Date): string {
  const seconds = Math.max(60, (Date.now() - Number(published)) / 1000);
  const words = new Intl.RelativeTimeFormat("en");
  if (seconds < HOUR) return words.format(-Math.floor(seconds / 60), "minute");
  if (seconds < DAY) return words.format(-Math.floor(seconds / HOUR), "hour");
  return words.format(-Math.floor(seconds / DAY), "day");
}
