/** An edition: all the public files that one notice names, which are put in use together. */

import { toHex } from "../bytes.js";
import { RefusalError } from "../errors.js";
import {
  ManifestSchema,
  ModelSchema,
  type Notice,
} from "../generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../network/messages.js";

// A file is cut again when half of it is retired, so this is twice the live articles.
const MAX_LISTED_ARTICLES = 400_000;
const MAX_DIM = 2048;
const FILES_AT_A_TIME = 6;

/** The files that a notice names itself, in hexadecimal. One that is missing has an empty name. */
export interface FileNames {
  manifest: string;
  model: string;
  trends: string;
  editorial: string;
  firstFeed: string;
}

/** Those names, with the content of those files and of all that they name in turn. */
export interface Edition {
  names: FileNames;
  files: Map<string, Uint8Array>;
}

/** Returns the names in a notice. */
export function namesIn(notice: Notice): FileNames {
  if (!(notice.manifest.length && notice.model.length)) {
    throw new RefusalError("the server's notice names no catalogue");
  }
  return {
    manifest: toHex(notice.manifest),
    model: toHex(notice.model),
    trends: toHex(notice.trends),
    editorial: toHex(notice.editorial),
    firstFeed: toHex(notice.firstFeed),
  };
}

/** Returns whether two sets of names are those of one edition. */
export function isSameEdition(left: FileNames | undefined, right: FileNames): boolean {
  return JSON.stringify(left) === JSON.stringify(right);
}

/** Returns the content of one of an edition's files. That of an empty name is empty. */
export function contentOf(edition: Edition, name: string | Uint8Array): Uint8Array {
  return edition.files.get(typeof name === "string" ? name : toHex(name)) ?? new Uint8Array();
}

/** Gets every file of an edition. A choice among them would show what the reader likes. */
export async function gatherEdition(
  names: FileNames,
  get: (name: string) => Promise<Uint8Array>,
): Promise<Edition> {
  const edition: Edition = { names, files: new Map() };
  const gather = async (wanted: string[]) => {
    const waiting = [...new Set(wanted)].filter((name) => name && !edition.files.has(name));
    const fetcher = async () => {
      try {
        for (let name = waiting.shift(); name; name = waiting.shift()) {
          edition.files.set(name, await get(name));
        }
      } finally {
        waiting.length = 0; // after one failure, the others stop too
      }
    };
    await Promise.all(Array.from({ length: FILES_AT_A_TIME }, fetcher));
  };

  await gather(Object.values(names));
  const { entries, dim } = parse(ManifestSchema, contentOf(edition, names.manifest));
  const model = parse(ModelSchema, contentOf(edition, names.model));
  const count = entries.reduce((sum, entry) => sum + entry.articles, 0);
  if (Math.max(count, entries.length) > MAX_LISTED_ARTICLES || !(dim > 0 && dim <= MAX_DIM)) {
    throw new RefusalError(`the catalogue is too large: ${count} vectors of ${dim} values`);
  }
  const bundles = entries.flatMap((entry) => [entry.name, entry.details]);
  await gather([model.scoreGraph, model.updateGraph, ...bundles].map(toHex));
  return edition;
}
