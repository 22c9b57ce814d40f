/** Checks of what an app passes in, since JavaScript callers have no types to stop them. */

import { InputError } from "./errors.js";

const MAX_ID_LENGTH = 1000;

/** Returns the argument, which must be a number from `least` to `most`. */
export function numberIn(name: string, value: unknown, least: number, most: number): number {
  if (typeof value === "number" && least <= value && value <= most) return value;
  throw new InputError(`${name} must be a number from ${least} to ${most}, not ${quoted(value)}`);
}

/** Returns the argument, which must be a whole number from 0 to `most`. */
export function wholeNumber(name: string, value: unknown, most: number): number {
  if (Number.isInteger(value)) return numberIn(name, value, 0, most);
  throw new InputError(`${name} must be a whole number, not ${quoted(value)}`);
}

/** Returns the argument, which must be true or false. The text "false" would count as true. */
export function onOrOff(name: string, value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw new InputError(`${name} must be true or false, not ${quoted(value)}`);
}

/** Returns the argument, which must be text. */
export function text(name: string, value: unknown): string {
  if (typeof value === "string") return value;
  throw new InputError(`${name} must be text, not ${quoted(value)}`);
}

/** Refuses an option that is not known, as a misspelt one would silently keep its default. */
export function requireKnown(name: string, options: unknown, known: string[]): void {
  if (typeof options !== "object" || options === null) {
    throw new InputError(`${name} must be an object, not ${quoted(options)}`);
  }
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown) throw new InputError(`${name} may have ${known.join(", ")}, and not ${unknown}`);
}

/** Returns the id of an article that is given whole, or by its id. */
export function idOf(article: unknown): string {
  const isWhole = typeof article === "object" && article !== null && "id" in article;
  const id = isWhole ? article.id : article;
  if (typeof id === "string" && id.length > 0 && id.length <= MAX_ID_LENGTH) return id;
  throw new InputError(`an article's id must be text, of 1 to ${MAX_ID_LENGTH} characters`);
}

/** Returns the distinct ids of a list of articles, in their order. */
export function idsOf(name: string, articles: unknown): string[] {
  if (!Array.isArray(articles)) {
    throw new InputError(`as ${name}, give an array of articles, even for one`);
  }
  return [...new Set(articles.map(idOf))];
}

/** Returns an address without its final slash. It must be https, or else on loopback. */
export function safeUrl(name: string, value: unknown): string {
  const address = text(name, value).trim();
  // A path alone is an address on the page's own site.
  const page = address.startsWith("/") ? globalThis.location?.href : undefined;
  if (URL.canParse(address, page)) {
    const url = new URL(address, page);
    const isLoopback = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
    const isSafe = url.protocol === "https:" || (url.protocol === "http:" && isLoopback);
    if (isSafe && !url.search && !url.hash && !url.username) return url.href.replace(/\/+$/, "");
  }
  throw new InputError(
    `${name} must be an https address, or http on loopback, and not ${quoted(address)}`,
  );
}

function quoted(value: unknown): string {
  return typeof value === "string" ? JSON.stringify(value) : String(value);
}
