/** What the SDK needs of its surroundings, in a browser. node.ts has the same names. */

import { expose } from "comlink";
import { IndexedDbStorage } from "../store/indexed-db.js";
import type { Storage } from "../store/storage.js";

// The hash of the runtime's WebAssembly, in the form of Subresource Integrity. The build sets it.
declare const RUNTIME_HASH: string;
const RUNTIME_CACHE = "fednews runtime";

/** Returns the storage of this name. */
export function defaultStorage(name: string): Storage {
  return new IndexedDbStorage(name);
}

/** In a worker, answers the calls of the thread that started it. */
export function serve(service: object): void {
  expose(service);
}

/**
 * In a worker, returns the WebAssembly of ONNX Runtime, which all tabs download once.
 *
 * It is kept in Cache Storage, because the HTTP cache of a private window is too small for it.
 */
export function runtimeBinary(): Promise<Uint8Array> {
  const url = new URL("./ort-wasm-simd-threaded.wasm", import.meta.url);
  const key = `${url}?${RUNTIME_HASH}`;
  return exclusively(RUNTIME_CACHE, async () => {
    const cache = await caches.open(RUNTIME_CACHE).catch(() => undefined);
    const cached = await cache?.match(key).catch(() => undefined);
    if (cached) return new Uint8Array(await cached.arrayBuffer());
    const terms = {
      integrity: RUNTIME_HASH,
      cache: "no-store",
      referrerPolicy: "no-referrer",
    } as const;
    const binary = await (await fetch(url, terms)).arrayBuffer();
    if (cache) await keepOnly(cache, key, binary).catch(() => undefined); // the storage may be full
    return new Uint8Array(binary);
  });
}

/** Runs the work while no other tab runs work under this name. A closed tab lets go at once. */
export async function exclusively<Result>(
  name: string,
  work: () => Promise<Result>,
): Promise<Result> {
  let hasBegun = false;
  const begin = () => {
    hasBegun = true;
    return work();
  };
  try {
    return await navigator.locks.request(name, begin);
  } catch (error) {
    if (hasBegun) throw error;
    // A browser that denies a site storage denies it locks too, and then tabs share nothing.
    return work();
  }
}

/** Puts this release's runtime in the place of any earlier one. */
async function keepOnly(cache: Cache, key: string, binary: ArrayBuffer): Promise<void> {
  for (const earlier of await cache.keys()) await cache.delete(earlier);
  await cache.put(key, new Response(binary));
}
