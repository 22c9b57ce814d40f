/** A browser's storage. */

import { type IDBPDatabase, openDB } from "idb";
import type { Storage } from "./storage.js";

const VERSION = 1;
const RECORDS = "records";

/** Keeps records in the IndexedDB database of this name. */
export class IndexedDbStorage implements Storage {
  readonly #name: string;
  #opening: Promise<IDBPDatabase> | undefined;

  constructor(name: string) {
    this.#name = name;
  }

  async get(key: string): Promise<unknown> {
    return (await this.#database()).get(RECORDS, key);
  }

  async update(key: string, change: (value: unknown) => unknown): Promise<void> {
    const database = await this.#database();
    // By default a browser reports a commit before it has reached the disk.
    const { store, done } = database.transaction(RECORDS, "readwrite", { durability: "strict" });
    await Promise.all([store.get(key).then((value) => store.put(change(value), key)), done]);
  }

  async delete(key: string): Promise<void> {
    const database = await this.#database();
    const { store, done } = database.transaction(RECORDS, "readwrite", { durability: "strict" });
    await Promise.all([store.delete(key), done]);
  }

  async keys(): Promise<string[]> {
    return (await (await this.#database()).getAllKeys(RECORDS)) as string[];
  }

  async close(): Promise<void> {
    const opening = this.#opening;
    this.#opening = undefined;
    const database = await opening?.catch(() => undefined);
    database?.close();
  }

  /** Opens the database, and opens it anew after it was lost, as when site data is cleared. */
  #database(): Promise<IDBPDatabase> {
    const letGo = () => void this.close();
    if (!this.#opening) {
      const upgrade = (database: IDBPDatabase) => void database.createObjectStore(RECORDS);
      this.#opening = openDB(this.#name, VERSION, { upgrade, blocking: letGo, terminated: letGo });
      this.#opening.catch(letGo);
    }
    return this.#opening;
  }
}
