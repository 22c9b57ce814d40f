/** Calls to an object that lives in a worker, off the page's main thread. */

import { type Endpoint, type Remote, wrap } from "comlink";
import { startThread } from "#threads";
import { InputError, messageOf, revived } from "../errors.js";

export type WorkerName = "feed" | "proof";

/** A worker that is running. */
export interface Thread {
  endpoint: Endpoint;
  stop(): void;
}

/** A worker's service. Its calls reject if the worker fails or is stopped, and never hang. */
export class WorkerService<Service> {
  readonly #waiting = new Set<(error: Error) => void>();
  #remote: Remote<Service> | undefined;
  #ended: Error | undefined;

  constructor(name: WorkerName, closed: AbortSignal) {
    const onError = (reason: string) => this.#end(`fednews-web cannot run its worker: ${reason}`);
    try {
      const thread = startThread(name, onError);
      this.#remote = wrap<Service>(thread.endpoint);
      closed.addEventListener("abort", () => {
        thread.stop();
        this.#end("the client is closed");
      });
    } catch (error) {
      onError(messageOf(error));
    }
  }

  /** Makes a call, and returns its result. */
  call<Result>(ask: (service: Remote<Service>) => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#ended || !this.#remote) return reject(this.#ended);
      this.#waiting.add(reject);
      ask(this.#remote)
        .then(resolve, (error) => reject(revived(error)))
        .finally(() => this.#waiting.delete(reject));
    });
  }

  #end(reason: string): void {
    this.#ended = new InputError(reason);
    for (const reject of this.#waiting) reject(this.#ended);
  }
}
