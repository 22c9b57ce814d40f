/** An article as a feed shows it, and why it was chosen. */

/** One article. Every field is plain text from the publisher: never treat one as HTML. */
export interface Article {
  id: string;
  title: string;
  category: string;
  /** An http or https address, or else empty. */
  url: string;
  published: Date | undefined;
  summary: string;
  /** A picture's http or https address, or else empty. Its host can see which are loaded. */
  image: string;
  /** The publisher's own fields. */
  extra: Record<string, string>;
}

/** The first rule that accounts for an article's place in a feed. */
export type ReasonKind =
  "pinned" | "boosted" | "read" | "similar" | "trending" | "popular" | "new" | "other";

/** Why an article was chosen. */
export interface Reason {
  kind: ReasonKind;
  /** For "read" and "similar": the article that this one is like. */
  article?: { id: string; title: string };
}

/** An article in a feed. */
export interface Recommendation extends Article {
  reason: Reason;
}

/** An article, or its id. */
export type ArticleOrId = { id: string } | string;

/** Returns a reason in English, as plain text. */
export function explain(reason: Reason): string {
  const title = reason.article?.title;
  const other = title ? `“${title}”` : "a related story";
  const sentences: Record<ReasonKind, string> = {
    pinned: "Chosen by the editors",
    boosted: "Recommended by the editors",
    read: `Because you read ${other}`,
    similar: `Similar to ${other}`,
    trending: "Trending now",
    popular: "Widely read",
    new: "New today",
    other: "More from the newsroom",
  };
  return sentences[reason.kind];
}
