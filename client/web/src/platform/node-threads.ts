/** Starting workers in Node. */

import { Worker } from "node:worker_threads";
import type { Endpoint } from "comlink";
import type { Thread, WorkerName } from "./worker.js";

/** Starts a worker. */
export function startThread(name: WorkerName, onError: (reason: string) => void): Thread {
  const worker = new Worker(new URL(`./${name}-worker.js`, import.meta.url), { execArgv: [] });
  worker.on("error", (error) => onError(error.message));
  return { endpoint: endpointOf(worker), stop: () => void worker.terminate() };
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
