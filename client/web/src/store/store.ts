/** One reader's records, with their types. Each change to one is atomic and durable. */

import { randomBytes } from "../bytes.js";
import { messageOf, StorageError } from "../errors.js";
import type { Blocked } from "../feed/blocks.js";
import type { FileNames } from "../feed/edition.js";
import type { History } from "../feed/history.js";
import { emptyLedger, type Ledger } from "../ledger/spending.js";
import type { TrafficTotal } from "../network/traffic.js";
import type { Identity } from "../uploads/signatures.js";
import type { Storage } from "./storage.js";

/** The version of the records' format. */
export const FORMAT = 1;
const FILE_PREFIX = "file-";

/** What a charge must check and change in one step, and is therefore one record. */
export interface Device {
  format: number;
  ledger: Ledger;
  /** How often clicks were erased, so that an upload under way can tell. */
  erasures: number;
  /** The reader's own choice, once they have made one. */
  training?: boolean;
  /** It is made only once the device takes part. */
  identity?: Identity;
  /** The hash of the token with which it enrolled. */
  enrolledWith?: string;
  /** It never leaves the device, and sets the timer's phase while there is no identity to show. */
  secret: Uint8Array;
  /** The timer's latest tick that any tab has taken. */
  lastTick: number;
}

interface Records {
  device: Device;
  history: History;
  blocked: Blocked;
  edition: { names?: FileNames; lastSync?: Date };
  traffic: TrafficTotal[];
}

/** Returns the records of a reader who has just arrived. */
export function blankRecords(): Records {
  const secret = randomBytes(16);
  return {
    device: { format: FORMAT, ledger: emptyLedger(), erasures: 0, secret, lastTick: 0 },
    history: { impressions: [], clicks: 0, kept: [], clock: {} },
    blocked: { categories: [], articles: [] },
    edition: {},
    traffic: [],
  };
}

/** A storage's records and public files. Whatever goes wrong in it becomes a StorageError. */
export class Store {
  readonly #storage: Storage;

  constructor(storage: Storage) {
    this.#storage = storage;
  }

  /** Returns a record, or its blank if it was never written. */
  async read<Key extends keyof Records>(key: Key): Promise<Records[Key]> {
    return checked(key, await this.#storage.get(key).catch(failed));
  }

  /** Lets `edit` change a record in place, and returns its result once the record is on disk. */
  async change<Key extends keyof Records, Result>(
    key: Key,
    edit: (record: Records[Key]) => Result,
  ): Promise<Result> {
    let result: Result | undefined;
    let isEditing = false;
    const change = (value: unknown) => {
      isEditing = true;
      const record = checked(key, value);
      result = edit(record);
      isEditing = false;
      return record;
    };
    await this.#storage.update(key, change).catch((error) => {
      if (isEditing) throw error; // it is the caller's own
      failed(error);
    });
    return result as Result;
  }

  /** Erases the history. A full storage allows that, where it may refuse any write. */
  async eraseHistory(): Promise<void> {
    await this.#storage.delete("history").catch(failed);
  }

  /** Returns a stored public file. */
  async file(name: string): Promise<Uint8Array | undefined> {
    return (await this.#storage.get(FILE_PREFIX + name).catch(failed)) as Uint8Array | undefined;
  }

  /** Stores a public file. */
  async putFile(name: string, content: Uint8Array): Promise<void> {
    await this.#storage.update(FILE_PREFIX + name, () => content).catch(failed);
  }

  /** Removes a public file. */
  async deleteFile(name: string): Promise<void> {
    await this.#storage.delete(FILE_PREFIX + name).catch(failed);
  }

  /** Returns the names of the stored public files. */
  async fileNames(): Promise<string[]> {
    const keys = await this.#storage.keys().catch(failed);
    const files = keys.filter((key) => key.startsWith(FILE_PREFIX));
    return files.map((key) => key.slice(FILE_PREFIX.length));
  }

  /** Lets go of the storage. */
  close(): Promise<void> {
    return this.#storage.close();
  }
}

function checked<Key extends keyof Records>(key: Key, value: unknown): Records[Key] {
  const record = value ?? blankRecords()[key];
  if (key === "device" && (record as Device).format > FORMAT) {
    throw new StorageError("the reader's store was written by a later release of fednews-web");
  }
  return record as Records[Key];
}

function failed(cause: unknown): never {
  const isFull = cause instanceof Error && cause.name === "QuotaExceededError";
  const reason = isFull ? "is full" : `cannot be used: ${messageOf(cause)}`;
  throw new StorageError(`the storage on this device ${reason}`, { cause });
}
