/** Node's storage. */

import { mkdir, open, readdir, readFile, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { lock } from "proper-lockfile";
import type { Storage } from "./storage.js";

const SUFFIX = ".record";
// Long enough to outwait the lock of a process that was killed, which goes stale in 10 seconds.
const RETRIES = { retries: 150, minTimeout: 5, maxTimeout: 100 };

/** Keeps each record in a file of this folder, which only its owner may read. */
export class FolderStorage implements Storage {
  readonly #folder: string;
  #writes: Promise<unknown> = Promise.resolve();

  constructor(folder: string) {
    this.#folder = folder;
  }

  async get(key: string): Promise<unknown> {
    await this.#writes;
    return this.#read(key);
  }

  update(key: string, change: (value: unknown) => unknown): Promise<void> {
    return this.#exclusively(async () => {
      const content = serialize(change(await this.#read(key)));
      const unfinished = join(this.#folder, "unfinished");
      const file = await open(unfinished, "w", 0o600);
      try {
        await file.writeFile(content);
        await file.sync();
      } finally {
        await file.close();
      }
      await rename(unfinished, this.#path(key));
    });
  }

  delete(key: string): Promise<void> {
    return this.#exclusively(() => rm(this.#path(key), { force: true }));
  }

  async keys(): Promise<string[]> {
    await this.#writes;
    const files = await readdir(this.#folder);
    const records = files.filter((file) => file.endsWith(SUFFIX));
    return records.map((file) => file.slice(0, -SUFFIX.length));
  }

  async close(): Promise<void> {
    await this.#writes;
  }

  #path(key: string): string {
    return join(this.#folder, key + SUFFIX);
  }

  async #read(key: string): Promise<unknown> {
    try {
      return deserialize(await readFile(this.#path(key)));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
      throw error;
    }
  }

  /** Runs a write after this object's earlier ones, while no other process writes. */
  #exclusively(write: () => Promise<void>): Promise<void> {
    const writing = this.#writes.then(async () => {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      const lockfilePath = join(this.#folder, "lock");
      const release = await lock(this.#folder, { lockfilePath, retries: RETRIES });
      try {
        await write();
        await this.#syncFolder();
      } finally {
        await release();
      }
    });
    this.#writes = writing.catch(() => undefined);
    return writing;
  }

  /** Makes a renaming durable. Windows cannot open a folder. */
  async #syncFolder(): Promise<void> {
    if (process.platform === "win32") return;
    const folder = await open(this.#folder, "r");
    await folder.sync().finally(() => folder.close());
  }
}
