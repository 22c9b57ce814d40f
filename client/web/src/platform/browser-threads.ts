/** Starting workers in a browser. No worker may import this, or bundlers would find a cycle. */

import type { Thread, WorkerName } from "./worker.js";

/** Starts a worker. Bundlers find its file only if each is spelled out in just this form. */
export function startThread(name: WorkerName, onError: (reason: string) => void): Thread {
  const worker =
    name === "feed"
      ? new Worker(new URL("./feed-worker.js", import.meta.url), { type: "module" })
      : new Worker(new URL("./proof-worker.js", import.meta.url), { type: "module" });
  worker.addEventListener("error", (event) =>
    onError(event.message || "its file must come from the page's own origin"),
  );
  return { endpoint: worker, stop: () => worker.terminate() };
}
