/** All that a client does over the network, and when. */

import { exclusively } from "#platform";
import { sha256 } from "./bytes.js";
import { DismissalError, ignoreStorageError } from "./errors.js";
import type { Download, Editions } from "./feed/syncing.js";
import { phaseOf } from "./ledger/pacing.js";
import type { Connection } from "./network/connection.js";
import type { Store } from "./store/store.js";
import { DAY, now } from "./time.js";
import { type Outcome, outcomeOf } from "./uploads/outcome.js";
import { runTimer } from "./uploads/timer.js";
import type { Uploader } from "./uploads/uploader.js";

/** All that going online works with. There is an uploader only if a helper is pinned. */
export interface OnlineParts {
  name: string;
  store: Store;
  connection: Connection;
  editions: Editions;
  uploader: Uploader | undefined;
  closed: AbortSignal;
}

/** Syncs and uploads, on request or on the timer. */
export class Online {
  readonly #parts: OnlineParts;

  constructor(parts: OnlineParts) {
    this.#parts = parts;
  }

  /** Fetches the files that have changed, and enrols. A storage that is full only delays that. */
  async sync(): Promise<void> {
    const { editions, connection, uploader } = this.#parts;
    await (await editions.download(connection)).stored;
    await uploader?.enrol().catch(ignoreStorageError);
  }

  /** Syncs, and sends one upload if a task is open. With `mayWait`, it waits for the runtime. */
  async participate(mayWait: boolean): Promise<Outcome> {
    const { name, editions, connection } = this.#parts;
    const attempt = async () => {
      const download = await editions.download(connection);
      const outcome = await this.#upload(download, mayWait).catch(outcomeOf);
      const refusal = await download.stored.catch(outcomeOf);
      return refusal && outcome.status === "idle" ? refusal : outcome;
    };
    return exclusively(`fednews ${name} upload`, attempt).catch(outcomeOf);
  }

  /** Syncs now if the feed is stale, and then takes part at each tick, until the client closes. */
  async run(every: number, report: (outcome: Outcome) => void): Promise<void> {
    const { editions, closed } = this.#parts;
    const syncIfStale = async () => {
      // A sync on every page would tell the server how many pages the reader opens.
      const age = now() - Number((await editions.lastSync()) ?? 0) / 1000;
      if (age < 0 || age > 2 * every || !(await editions.hasEdition())) await this.sync();
    };
    const onTick = async (tick: number) => {
      if (await this.#claim(tick, every)) report(await this.participate(false));
    };
    await syncIfStale().catch((error) => report(outcomeOf(error)));
    await runTimer({ every, closed, phase: () => this.#phase(), onTick });
  }

  async #upload(download: Download, mayWait: boolean): Promise<Outcome> {
    const { editions, uploader } = this.#parts;
    if (!uploader) throw new DismissalError("nothing is uploaded without a server and a helper");
    await uploader.enrol();
    if (!editions.isModelReady) {
      // Zeros now would use up the device's turn, and a wait would move the upload off its tick.
      if (!mayWait) throw new DismissalError("the model is still loading");
      await download.inUse;
      await editions.startModel();
    }
    return uploader.upload(download);
  }

  /** Returns whether this tab is the first to take a tick. With no storage, each tab is alone. */
  #claim(tick: number, every: number): Promise<boolean> {
    const claiming = this.#parts.store.change("device", (device) => {
      if (Math.abs(tick - device.lastTick) < every / 2) return false;
      device.lastTick = tick;
      return true;
    });
    return claiming.catch(() => true);
  }

  /**
   * Returns the timer's phase. That of a device that uploads follows from its public identity.
   *
   * Any other device is anonymous, and a lasting phase would mark it. So it has one for each day.
   */
  async #phase(): Promise<number> {
    const { store, uploader } = this.#parts;
    const identity = await uploader?.identity().catch(() => undefined);
    if (identity) return phaseOf(identity.publicKey);
    const device = await store.read("device").catch(ignoreStorageError);
    if (!device) return Math.random();
    return phaseOf(await sha256(device.secret, String(Math.floor(now() / DAY))));
  }
}
