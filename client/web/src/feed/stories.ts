/** Articles as the server's files hold them, and as an app is given them. */

import type { Article } from "../article.js";
import { readHalves, viewOf } from "../bytes.js";
import { RefusalError } from "../errors.js";
import {
  BundleSchema,
  DetailsSchema,
  HeadlinesSchema,
} from "../generated/fednews/shared/gateway/gateway_pb.js";
import { inflate, parse } from "../network/messages.js";
import { plainText } from "./ranking.js";
import type { ArticleVector } from "./vectors.js";

const LAST_SECOND = 2 ** 33; // in the 23rd century

/** An article's texts, as the server sent them. */
export interface Texts {
  id: string;
  title: string;
  category: string;
  url: string;
  published: number | bigint;
  summary: string;
  image: string;
  extra: string;
}

/** An article in the catalogue. */
export interface Story extends Texts, ArticleVector {
  published: number;
  headline: string;
  plainCategory: string;
}

/** Returns what articles with the same headline share. One with no title has a key of its own. */
export function headlineOf({ id, title }: { id: string; title: string }): string {
  return plainText(title) || `\n${id}`;
}

/** Returns an article for an app, with no address that is unsafe to link to. */
export function articleOf(texts: Texts): Article {
  const { id, title, category, summary } = texts;
  const published = seconds(texts.published);
  return {
    id,
    title,
    category,
    url: webAddress(texts.url),
    published: published ? new Date(1000 * published) : undefined,
    summary,
    image: webAddress(texts.image),
    extra: extraFields(texts.extra),
  };
}

/** Returns the articles of a bundle and its details, or refuses them if they are not this size. */
export async function readBundle(
  file: Uint8Array,
  detailsFile: Uint8Array,
  count: number,
  dim: number,
): Promise<Story[]> {
  const bundle = parse(BundleSchema, file);
  const headlines = parse(HeadlinesSchema, await inflate(bundle.headlines));
  const { ids, titles, categories, urls, published } = headlines;
  const details = parse(
    DetailsSchema,
    detailsFile.length ? await inflate(detailsFile) : detailsFile,
  );
  if ([ids, titles, categories, urls, published].some((column) => column.length !== count)) {
    throw new RefusalError("a catalogue file does not have the articles that its manifest says");
  }
  const vectors = unpack(await inflate(bundle.vectors), count, dim);
  return vectors.map((vector, row) => ({
    id: ids[row],
    title: titles[row],
    category: categories[row],
    url: urls[row],
    published: seconds(published[row]),
    summary: details.summaries[row] ?? "",
    image: details.images[row] ?? "",
    extra: details.extras[row] ?? "",
    headline: headlineOf({ id: ids[row], title: titles[row] }),
    plainCategory: plainText(categories[row]),
    ...vector,
  }));
}

/** Reads vectors that lie column by column: codes, and then steps, appeal and categories. */
function unpack(data: Uint8Array, count: number, dim: number): ArticleVector[] {
  if (data.length !== count * (dim + 8)) {
    throw new RefusalError("a catalogue file does not have the vectors that its manifest says");
  }
  const codes = new Int8Array(count * dim);
  for (let column = 0; column < dim; column++) {
    for (let row = 0; row < count; row++) codes[row * dim + column] = data[column * count + row];
  }
  const floats = readHalves(data.subarray(count * dim, count * (dim + 4)));
  const categories = viewOf(data.subarray(count * (dim + 4)));
  return Array.from({ length: count }, (_, row) => ({
    codes: codes.subarray(row * dim, (row + 1) * dim),
    step: floats[row],
    appeal: floats[count + row],
    categoryNumber: categories.getInt32(4 * row, true),
  }));
}

function seconds(published: number | bigint): number {
  return Math.min(Math.max(Number(published), 0), LAST_SECOND);
}

function webAddress(address: string): string {
  return /^https?:\/\//i.test(address) ? address : "";
}

/** Reads a JSON object of strings. Whatever else a server may have sent is left out. */
function extraFields(json: string): Record<string, string> {
  try {
    const fields: unknown = JSON.parse(json || "{}");
    if (typeof fields !== "object" || !fields || Array.isArray(fields)) return {};
    return Object.fromEntries(
      Object.entries(fields).filter(([, each]) => typeof each === "string"),
    );
  } catch {
    return {};
  }
}
