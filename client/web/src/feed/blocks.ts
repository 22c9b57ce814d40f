/** The categories and articles that a reader does not want to see. They never leave the store. */

import { idOf, requireKnown, text } from "../arguments.js";
import type { ArticleOrId } from "../article.js";
import { InputError } from "../errors.js";
import { plainText } from "./ranking.js";

/** What a reader has blocked, in the order in which they did so. */
export interface Blocked {
  /** In lower case. */
  categories: string[];
  /** Their ids. */
  articles: string[];
}

/** A category, an article, or both. */
export interface Block {
  category?: string;
  article?: ArticleOrId;
}

/** Returns what an app's argument names, in the form in which it is stored. */
export function namedIn(block: Block): Blocked {
  requireKnown("a block", block, ["category", "article"]);
  const { category, article } = block;
  if (category === undefined && article === undefined) {
    throw new InputError("name a category or an article");
  }
  return {
    categories: category === undefined ? [] : [plainText(text("category", category))],
    articles: article === undefined ? [] : [idOf(article)],
  };
}

/** Adds blocks. One that is there already keeps its place. */
export function addBlocks(blocked: Blocked, more: Blocked): void {
  blocked.categories = [...new Set([...blocked.categories, ...more.categories])];
  blocked.articles = [...new Set([...blocked.articles, ...more.articles])];
}

/** Lifts blocks. */
export function removeBlocks(blocked: Blocked, lifted: Blocked): void {
  blocked.categories = blocked.categories.filter((each) => !lifted.categories.includes(each));
  blocked.articles = blocked.articles.filter((each) => !lifted.articles.includes(each));
}
