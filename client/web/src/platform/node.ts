/** What the SDK needs of its surroundings, in Node. browser.ts has the same names. */

import { readFile } from "node:fs/promises";
import { type MessagePort, parentPort, Worker } from "node:worker_threads";
import { type Endpoint, expose } from "comlink";
import { FolderStorage } from "../store/folder.js";
import type { Storage } from "../store/storage.js";
import type { Thread, WorkerName } from "./worker.js";

const queues = new Map<string, Promise<unknown>>();

/** Returns the storage in the folder of this name. */
export function defaultStorage(name: string): Storage {
  return new FolderStorage(name);
}

/** Starts a worker. */
export function startThread(name: WorkerName, onError: (reason: string) => void): Thread {
  const worker = new Worker(new URL(`./${name}-worker.js`, import.meta.url), { execArgv: [] });
  worker.on("error", (error) => onError(error.message));
  return { endpoint: endpointOf(worker), stop: () => void worker.terminate() };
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

/** Gives Node's worker the shape of a browser's. */
function endpointOf(worker: Worker): Endpoint {
  const events = new EventTarget();
  worker.on("message", (data) => events.dispatchEvent(new MessageEvent("message", { data })));
  return {
    postMessage: (message) => worker.postMessage(message),
    addEventListener: (type, listener) => events.addEventListener(type, listener),
    removeEventListener: (type, listener) => events.removeEventListener(type, listener),
  };
}
