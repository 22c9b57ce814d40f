/**
 * One upload, from the device's side.
 *
 * Every upload does the same things at the same times: it computes in a slot of fixed length,
 * writes one charge, makes one proof, and leaves when the policy's `computeSeconds` are over. A
 * device with no clicks or no budget does all that with zeros.
 */

import { sha256, toHex } from "../bytes.js";
import type { Changes } from "../changes.js";
import { DismissalError, messageOf, NetworkError, RefusalError } from "../errors.js";
import type { Engine } from "../feed/engine.js";
import { within } from "../feed/history.js";
import type { Download } from "../feed/syncing.js";
import { Account } from "../ledger/account.js";
import { periodStart } from "../ledger/spending.js";
import { type Connection, NotEnrolledError } from "../network/connection.js";
import { WorkerService } from "../platform/worker.js";
import type { Policy } from "../policy.js";
import type { Prover } from "../proof-worker.js";
import type { Device, Store } from "../store/store.js";
import { DAY, now, pause } from "../time.js";
import type { Outcome } from "./outcome.js";
import { checkSealingKey, type Identity, newIdentity } from "./signatures.js";
import { decodeOffer, type Offer, windowName } from "./task.js";

// Of `computeSeconds`, for work on clicks. The rest is for the charge and the proof.
const COMPUTE_SHARE = 0.7;
const OPTED_OUT = "training is turned off";

/** All that an uploader works with. */
export interface UploaderParts {
  policy: Policy;
  helper: string;
  token: string | undefined;
  /** Whether a reader who has made no choice takes part. */
  trainsByDefault: boolean;
  store: Store;
  connection: Connection;
  engine: WorkerService<Engine>;
  changes: Changes;
  closed: AbortSignal;
}

/** One upload's terms, and the device as it was when the upload began. */
interface Attempt {
  offer: Offer;
  began: number;
  device: Device;
  identity: Identity;
  account: Account;
  sealingKey: Uint8Array;
}

/** Enrols a device, and sends its uploads. */
export class Uploader {
  readonly #parts: UploaderParts;
  readonly #prover: WorkerService<Prover>;

  constructor(parts: UploaderParts) {
    this.#parts = parts;
    this.#prover = new WorkerService("proof", parts.closed);
  }

  /** Returns the device's identity if it takes part, after making one if need be. */
  async identity(): Promise<Identity | undefined> {
    const { store } = this.#parts;
    const device = await store.read("device");
    if (!this.#isTraining(device)) return undefined;
    if (device.identity) return device.identity;
    const fresh = await newIdentity();
    return store.change("device", (stored) => {
      stored.identity ??= fresh; // another tab may have been first
      return stored.identity;
    });
  }

  /** Enrols with a token that this device has not used yet, unless training is off. */
  async enrol(): Promise<void> {
    const { token, store, connection } = this.#parts;
    if (!token) return;
    const identity = await this.identity();
    const tokenHash = toHex(await sha256(token));
    if (!identity || (await store.read("device")).enrolledWith === tokenHash) return;
    await connection.enrol(token, identity.publicKey);
    await store.change("device", (device) => {
      device.enrolledWith = tokenHash;
    });
  }

  /** Uploads to the first task that the device has a turn in. If it throws, nothing was charged. */
  async upload(download: Download): Promise<Outcome> {
    const { policy, connection, changes, closed } = this.#parts;
    const attempt = await this.#choose(download);
    const { task } = attempt.offer;
    const departure = pause(policy.computeSeconds, closed);
    let computed: number[] | undefined;
    this.#compute(attempt, download).then(
      (integers) => {
        computed = integers;
      },
      () => undefined, // its cause may depend on clicks
    );
    await pause(COMPUTE_SHARE * policy.computeSeconds, closed);
    if (closed.aborted) throw new NetworkError("the client is closed");

    const integers = await this.#charge(attempt, computed);
    try {
      const { sealingKey, identity } = attempt;
      const upload = await this.#prover.call((prover) =>
        prover.makeUpload(task, integers, sealingKey, identity),
      );
      await departure;
      await connection.submit(task.kind, upload).catch(async (error) => {
        const { token } = this.#parts;
        if (!(error instanceof NotEnrolledError && token)) throw error;
        await connection.enrol(token, identity.publicKey);
        await connection.submit(task.kind, upload);
      });
      return { status: "contributed", reason: "" };
    } catch (error) {
      return { status: "dropped", reason: messageOf(error) };
    } finally {
      changes.tellAll("budget"); // only now, so that no listener can delay the upload
    }
  }

  /** Returns the upload to make, or throws the reason for none. That never depends on clicks. */
  async #choose({ notice }: Download): Promise<Attempt> {
    const { policy, helper, store } = this.#parts;
    const device = await store.read("device");
    const { identity } = device;
    const key = notice.sealingKey;
    if (!this.#isTraining(device)) throw new DismissalError(OPTED_OUT);
    if (!(identity && device.enrolledWith)) {
      throw new RefusalError("this device is not enrolled; it needs a token");
    }
    if (!key && (notice.offer || notice.trendOffer)) {
      throw new RefusalError("the server asks for cohorts, and this SDK sends one-shot uploads");
    }
    let obstacle: string | undefined = "no task is open";
    if (!key) throw new DismissalError(obstacle);
    await checkSealingKey(key, helper, now());

    const oneOfEachKind = notice.tasks.slice(0, 2);
    for (const offer of await Promise.all(oneOfEachKind.map(decodeOffer))) {
      const { kind, subject, opens, helperState } = offer.task;
      const expected = kind === "training" ? toHex(notice.model) : await windowName(opens);
      const began = now();
      const account = new Account(device.ledger, policy, offer, began);
      // Both differ for a moment, while the server moves on to the next.
      const isCurrent = subject === expected && helperState === toHex(key.helperState);
      obstacle = isCurrent ? account.obstacle() : "the task is for another model, or another key";
      if (!obstacle) return { offer, began, device, identity, account, sealingKey: key.publicKey };
    }
    throw new DismissalError(obstacle);
  }

  /** Returns the reader's vector in integers. All the work on clicks is in the feed's worker. */
  async #compute({ offer, began, account }: Attempt, download: Download): Promise<number[]> {
    const { policy, store, engine } = this.#parts;
    await download.inUse;
    const history = await store.read("history");
    // Under a budget that renews, a click is read only while all that it has cost still counts.
    const oldest = Math.max(began - policy.retentionDays * DAY, periodStart(policy, began));
    const impressions = within(history, oldest, policy.renewDays ? began : Infinity);
    const records = { impressions, kept: history.kept, blocked: { categories: [], articles: [] } };
    const unsent = {
      since: Math.max(account.lastUpload, began - offer.recent),
      loneSince: Math.max(account.lastUpload, began - (offer.task.closes - offer.task.opens)),
      until: began,
    };
    const limit = account.squaredLimit();
    return engine.call((worker) => worker.integers(records, offer, unsent, limit));
  }

  /** Writes the charge, and returns the integers that it has paid for once it is on disk. */
  #charge(attempt: Attempt, computed: number[] | undefined): Promise<number[]> {
    const { policy, store } = this.#parts;
    const { offer, began, identity } = attempt;
    return store.change("device", (device) => {
      // While the device computed, the reader may have changed their mind, or cleared the site.
      if (!this.#isTraining(device)) throw new DismissalError(OPTED_OUT);
      if (String(device.identity?.publicKey) !== String(identity.publicKey)) {
        throw new DismissalError("the reader's store has been cleared");
      }
      const account = new Account(device.ledger, policy, offer, began);
      const wasErased = device.erasures !== attempt.device.erasures;
      const wasSent = account.lastUpload !== attempt.account.lastUpload; // by another process
      const zeros = new Array<number>(offer.task.length).fill(0);
      return account.charge(computed && !wasErased && !wasSent ? computed : zeros);
    });
  }

  #isTraining(device: Device): boolean {
    return device.training ?? this.#parts.trainsByDefault;
  }
}
