/** What the SDK needs of its surroundings, in Node. browser.ts has the same names. */

import { readFile } from "node:fs/promises";
import { type MessagePort, parentPort } from "node:worker_threads";
import { type Endpoint, expose } from "comlink";
import { FolderStorage } from "../store/folder.js";
import type { Storage } from "../store/storage.js";

const queues = new Map<string, Promise<unknown>>();

/** Returns the storage in the folder of this name. */
export function defaultStorage(name: string): Storage {
  return new FolderStorage(name);
}

/** In a worker, answers the calls of the thread that started it. */
export function serve(service: object): void {
  expose(service, parentPort as MessagePort & Endpoint);
}

/** In a worker, returns the WebAssembly of ONNX Runtime. The package has one copy of it. */
export function runtimeBinary(): Promise<Uint8Array> {
  return readFile(new URL("../browser/ort-wasm-simd-threaded.wasm", import.meta.url));
}

/** Runs the work after this process's earlier work under this name. */
export function exclusively<Result>(name: string, work: () => Promise<Result>): Promise<Result> {
  const result = (queues.get(name) ?? Promise.resolve()).then(work, work);
  queues.set(name, result);
  return result;
}
