/** Keeping the worker and the store up to the server's latest edition. */

import { exclusively } from "#platform";
import { sha256, toHex } from "../bytes.js";
import type { Changes } from "../changes.js";
import { ignoreStorageError, StorageError } from "../errors.js";
import type { Notice } from "../generated/fednews/shared/gateway/gateway_pb.js";
import type { Connection } from "../network/connection.js";
import type { WorkerService } from "../platform/worker.js";
import type { Store } from "../store/store.js";
import { type Edition, type FileNames, gatherEdition, isSameEdition, namesIn } from "./edition.js";
import type { Engine } from "./engine.js";
import { type KeptArticle, keep } from "./history.js";

/** A notice whose files have all arrived. */
export interface Download {
  notice: Notice;
  /** Resolves once the worker has the edition in use, or rejects if that was refused. */
  inUse: Promise<void>;
  /** Likewise, but only once the store has it too, if there is room. */
  stored: Promise<void>;
}

/** The edition that this client has in use. It lives in memory, so a full storage stops nothing. */
export class Editions {
  /** Resolves once the stored edition, if there is one, is in use. */
  readonly restored: Promise<void>;
  /** Whether the model has been loaded, so that vectors can be computed. */
  isModelReady = false;
  readonly #name: string;
  readonly #store: Store;
  readonly #engine: WorkerService<Engine>;
  readonly #changes: Changes;
  readonly #damaged = new Set<string>(); // stored files that must be written again
  #current: Edition | undefined;
  #lastSync: Date | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(name: string, store: Store, engine: WorkerService<Engine>, changes: Changes) {
    this.#name = name;
    this.#store = store;
    this.#engine = engine;
    this.#changes = changes;
    this.restored = this.follow();
  }

  /** Puts the store's edition in use. If that fails, the next sync mends it. */
  follow(): Promise<void> {
    const following = this.#inTurn(async () => {
      const { names } = await this.#store.read("edition");
      if (!names || isSameEdition(this.#current?.names, names)) return;
      const get = async (name: string) => {
        const content = await this.#held(name);
        if (!content) throw new StorageError("the store lacks a file of its catalogue");
        return content;
      };
      await this.#use(await gatherEdition(names, get));
    });
    return following.catch(() => undefined);
  }

  /** Returns when a sync last succeeded, in any tab. */
  async lastSync(): Promise<Date | undefined> {
    const stored = (await this.#store.read("edition").catch(ignoreStorageError))?.lastSync;
    const own = this.#lastSync;
    return own && !(stored && stored > own) ? own : stored;
  }

  /** Fetches the notice and its files. It reads no click, and waits for no work on clicks. */
  async download(connection: Connection): Promise<Download> {
    const lastSync = await this.lastSync();
    const notice = await connection.look(lastSync);
    const names = namesIn(notice);
    const fetched = new Map<string, Uint8Array>();
    const get = async (name: string) =>
      fetched.get(name) ?? (await this.#held(name)) ?? connection.file(name);
    if (!lastSync && !this.#current && names.firstFeed) {
      const file = await get(names.firstFeed);
      fetched.set(names.firstFeed, file);
      this.#showEarly(file).catch(() => undefined); // a bad one is refused with its edition
    }
    const edition = await gatherEdition(names, get);

    const departed = this.#inTurn(() => this.#use(edition));
    const inUse = departed.then(() => {
      this.#lastSync = new Date();
    });
    const stored = departed.then((articles) => this.#save(edition, articles));
    for (const work of [inUse, stored]) work.catch(() => undefined); // a caller may need only one
    return { notice, inUse, stored };
  }

  /** Loads the model, with the runtime if need be, unless no edition is in use. */
  async startModel(): Promise<void> {
    if (!this.#current) return;
    await this.#engine.call((engine) => engine.startModel());
    if (this.isModelReady) return;
    this.isModelReady = true;
    this.#changes.tellThisTab("model");
  }

  /** Returns whether an edition is in use, once the stored one has been tried. */
  async hasEdition(): Promise<boolean> {
    await this.restored;
    return this.#current !== undefined;
  }

  async #showEarly(firstFeed: Uint8Array): Promise<void> {
    await this.#engine.call((engine) => engine.useFirstFeed(firstFeed));
    this.#changes.tellThisTab("feed");
  }

  /** Hands an edition to the worker, and returns the articles that have left. */
  async #use(edition: Edition): Promise<KeptArticle[]> {
    const isNew = !isSameEdition(this.#current?.names, edition.names);
    const departed = isNew ? await this.#engine.call((engine) => engine.use(edition)) : [];
    this.#current = edition;
    // Every reader downloads the runtime at this point, whether or not they have a history.
    this.startModel().catch(() => undefined); // `ready` reports a failure, and each sync retries
    if (isNew) this.#changes.tellThisTab("feed");
    return departed;
  }

  /** Stores an edition in an order that a closed tab cannot spoil, and drops all other files. */
  async #save({ names, files }: Edition, departed: KeptArticle[]): Promise<void> {
    const store = this.#store;
    const save = async () => {
      if (departed.length) await store.change("history", (history) => keep(history, departed));
      const stored = await store.fileNames();
      const sound = new Set(stored.filter((name) => !this.#damaged.has(name)));
      for (const [name, content] of files) {
        if (!sound.has(name)) await store.putFile(name, content);
        this.#damaged.delete(name);
      }
      if (await this.#point(names)) this.#changes.tellOtherTabs("feed");
      for (const name of stored) {
        if (!files.has(name)) await store.deleteFile(name);
      }
    };
    await exclusively(`fednews ${this.#name} files`, save).catch(ignoreStorageError);
  }

  /** Makes these the names of the stored edition, and returns whether they are new. */
  #point(names: FileNames): Promise<boolean> {
    return this.#store.change("edition", (record) => {
      const isNew = !isSameEdition(record.names, names);
      record.names = names;
      record.lastSync = new Date();
      return isNew;
    });
  }

  /** Returns a file that the device has whole, in memory or in its store. */
  async #held(name: string): Promise<Uint8Array | undefined> {
    const inMemory = this.#current?.files.get(name);
    if (inMemory) return inMemory;
    const stored = await this.#store.file(name).catch(ignoreStorageError);
    if (!stored || toHex(await sha256(stored)) === name) return stored;
    this.#damaged.add(name);
    return undefined;
  }

  /** Runs one change of edition after another. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => undefined);
    return result;
  }
}
