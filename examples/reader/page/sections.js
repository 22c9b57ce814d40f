/** The row of sections. The choice is in the address's fragment, which no server is sent. */

import { byId, element, say } from "./elements.js";
import { capitalised } from "./wording.js";

const FRONT = { name: "For you", fragment: "#front", category: undefined };

/** Shows the links, and calls `onChoice` now and after each change. The front page is undefined. */
export function watchSections(categories, onChoice) {
  const sections = [FRONT, ...categories.map(sectionOf)];
  const links = sections.map(({ name, fragment }) => element("a", { href: fragment }, name));
  byId("sections").replaceChildren(...links);

  const choose = (chosen) => {
    links.forEach((link, place) => {
      link.ariaCurrent = sections[place] === chosen ? "page" : null;
    });
    say("section-name", chosen.name);
    onChoice(chosen.category);
  };
  const named = () =>
    sections.find(({ fragment }) => fragment === (location.hash || FRONT.fragment));
  // Any other fragment, such as that of the privacy panel, leaves the section as it is.
  addEventListener("hashchange", () => named() && choose(named()));
  choose(named() ?? FRONT);
}

function sectionOf(category) {
  const fragment = `#section-${encodeURIComponent(category)}`;
  return { name: capitalised(category), fragment, category };
}
