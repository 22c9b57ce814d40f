/** `Client`, through which an app ranks articles, records clicks and takes part in training. */

import { defaultStorage } from "#platform";
import { idOf, idsOf, numberIn, onOrOff, requireKnown, text, wholeNumber } from "./arguments.js";
import type { Article, ArticleOrId, Recommendation } from "./article.js";
import { type ChangeEvent, Changes } from "./changes.js";
import { InputError, ignoreStorageError } from "./errors.js";
import { addBlocks, type Block, type Blocked, namedIn, removeBlocks } from "./feed/blocks.js";
import type { Engine } from "./feed/engine.js";
import { clicksOf, eraseClick, expire, record, within } from "./feed/history.js";
import { plainText } from "./feed/ranking.js";
import type { ReaderRecords } from "./feed/reader.js";
import { Editions } from "./feed/syncing.js";
import { type Spending, spending } from "./ledger/spending.js";
import { Connection } from "./network/connection.js";
import { addTransfer, type TrafficTotal, type Transfer } from "./network/traffic.js";
import { Online } from "./online.js";
import { type ClientOptions, checkedOptions } from "./options.js";
import { WorkerService } from "./platform/worker.js";
import type { Policy } from "./policy.js";
import { blankRecords, Store } from "./store/store.js";
import { DAY, now } from "./time.js";
import type { Outcome } from "./uploads/outcome.js";
import { Uploader } from "./uploads/uploader.js";

const MAX_SHOWN = 10_000;
const MAX_FEED = 1000;

/** What `recommend` may be asked for. */
export interface RecommendOptions {
  /** Only articles of this category. */
  category?: string;
  /** From 0, which ranks by score alone, to 1. The default is 0.2. */
  diversity?: number;
  /** How many of the newest articles to rank, or the articles themselves. The default is 2,000. */
  among?: number | ArticleOrId[];
}

/** How `start` runs. */
export interface StartOptions {
  /** The seconds between the timer's ticks. The default is 60. */
  every?: number;
  /** Is given the outcome of each of this tab's ticks, and of a first sync that failed. */
  report?: (outcome: Outcome) => void;
}

/** An article that the reader has opened. */
export interface Click {
  id: string;
  /** As it was given to `record`. It is empty if only the id was. */
  title: string;
  time: Date;
}

/** One reader's feed and their part in training. Only `sync`, `participate` and `start` go online. */
export class Client extends EventTarget {
  readonly policy: Policy;
  readonly #closing = new AbortController();
  readonly #trainsByDefault: boolean;
  readonly #retention: number;
  readonly #store: Store;
  readonly #engine: WorkerService<Engine>;
  readonly #changes: Changes;
  readonly #editions: Editions;
  readonly #online: Online | undefined;
  #isStarted = false;

  private constructor(options: ClientOptions) {
    super();
    const settings = checkedOptions(options);
    const { name, policy, server, mirror } = settings;
    const closed = this.#closing.signal;
    const store = new Store(settings.storage ?? defaultStorage(name));
    const engine = new WorkerService<Engine>("feed", closed);
    const changes = new Changes(name, this, closed, () => void this.#editions.follow());
    const editions = new Editions(name, store, engine, changes);
    this.policy = policy;
    this.#trainsByDefault = settings.trainsByDefault;
    this.#retention = policy.retentionDays * DAY;
    this.#store = store;
    this.#engine = engine;
    this.#changes = changes;
    this.#editions = editions;
    if (!(server || mirror)) return;

    const onTransfer = (transfer: Transfer) => this.#count(transfer);
    const connection = new Connection({ ...settings, closed, onTransfer });
    const parts = { ...settings, store, connection, engine, changes, editions, closed };
    const { helper } = policy;
    const uploader = server && helper ? new Uploader({ ...parts, helper }) : undefined;
    this.#online = new Online({ ...parts, uploader });
  }

  /** Opens or creates the reader's store. It calls no news server. Call `close` when done. */
  static async open(options: ClientOptions = {}): Promise<Client> {
    const client = new Client(options);
    await client.#eraseOldClicks().catch(ignoreStorageError); // a full storage can still rank
    return client;
  }

  /** Stops the timer and the workers, and ends the calls that are under way. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#store.close();
  }

  /** Returns up to `count` unread articles, best first. Before the first sync there are none. */
  async recommend(count = 10, options: RecommendOptions = {}): Promise<Recommendation[]> {
    requireKnown("the options", options, ["category", "diversity", "among"]);
    const { category, diversity = 0.2, among = 2000 } = options;
    const request = {
      count: wholeNumber("count", count, MAX_FEED),
      category: category === undefined ? undefined : plainText(text("category", category)),
      diversity: numberIn("diversity", diversity, 0, 1),
      among: Array.isArray(among) ? idsOf("among", among) : wholeNumber("among", among, Infinity),
    };
    const records = await this.#readerRecords();
    return this.#engine.call((engine) => engine.recommend(records, request, now()));
  }

  /** Returns up to `count` unread articles that are like this one, the most alike first. */
  async similar(article: ArticleOrId, count = 5): Promise<Recommendation[]> {
    const id = idOf(article);
    wholeNumber("count", count, MAX_FEED);
    const records = await this.#readerRecords();
    return this.#engine.call((engine) => engine.similar(records, id, count));
  }

  /** Returns the article with this id, if the catalogue lists it. */
  async article(id: string): Promise<Article | undefined> {
    await this.#editions.restored;
    return this.#engine.call((engine) => engine.article(idOf(id)));
  }

  /** Returns the catalogue's categories, the largest first. */
  async categories(): Promise<string[]> {
    await this.#editions.restored;
    return this.#engine.call((engine) => engine.categories());
  }

  /** Stores an impression. It is on disk when the promise resolves, and else that rejects. */
  record(shown: ArticleOrId[], clicked: ArticleOrId[] = []): Promise<void> {
    return this.recordView(undefined, shown, clicked);
  }

  /** @internal Like `record`, but all calls for one view make one impression. */
  async recordView(view: string | undefined, shown: ArticleOrId[], clicked: ArticleOrId[]) {
    const shownIds = idsOf("shown", shown);
    const clickedIds = idsOf("clicked", clicked);
    if (shownIds.length > MAX_SHOWN) {
      throw new InputError(`an impression may have ${MAX_SHOWN} articles, not ${shownIds.length}`);
    }
    const titles = new Map(shownIds.map((id) => [id, ""]));
    if (!clickedIds.every((id) => titles.has(id))) {
      throw new InputError("every clicked article must be among those shown");
    }
    if (!shownIds.length) return;
    for (const article of [...shown, ...clicked]) {
      const { title } = article as Partial<Article>;
      if (typeof title === "string") titles.set(idOf(article), title);
    }
    const clicks = clickedIds.map((id) => ({ id, title: titles.get(id) ?? "" }));
    const sighting = { shown: shownIds, clicked: clicks, view };
    await this.#store.change("history", (stored) =>
      record(stored, sighting, now(), this.#retention),
    );
    this.#changes.tellAll("history");
  }

  /** Returns the reader's clicks, oldest first. */
  async clicks(): Promise<Click[]> {
    const impressions = within(await this.#store.read("history"), now() - this.#retention);
    return clicksOf(impressions).map(({ id, title, time }) => {
      return { id, title, time: new Date(1000 * time) };
    });
  }

  /** Erases the click on one article, or else all that was shown and clicked. The ledger stays. */
  async forget(...article: [] | [ArticleOrId]): Promise<void> {
    // An article that is undefined by mistake is refused, and does not erase everything.
    if (article.length) {
      const id = idOf(article[0]);
      await this.#store.change("history", (history) => eraseClick(history, id));
    } else {
      await this.#store.eraseHistory();
    }
    this.#changes.tellAll("erased");
    await this.#store.change("device", (device) => {
      device.erasures += 1;
    });
  }

  /** Keeps a category, or one article, out of all that is recommended. The choice is stored. */
  async block(block: Block): Promise<void> {
    const named = namedIn(block);
    await this.#store.change("blocked", (blocked) => addBlocks(blocked, named));
    this.#changes.tellAll("blocked");
  }

  /** Undoes `block`. */
  async unblock(block: Block): Promise<void> {
    const named = namedIn(block);
    await this.#store.change("blocked", (blocked) => removeBlocks(blocked, named));
    this.#changes.tellAll("blocked");
  }

  /** Returns the categories and the articles that the reader has blocked. */
  blocked(): Promise<Blocked> {
    return this.#store.read("blocked");
  }

  /** Returns the reader's privacy budget, and how much training and trending have spent of it. */
  async budget(): Promise<Spending> {
    return spending((await this.#store.read("device")).ledger, this.policy, now());
  }

  /** Returns whether the reader takes part in training and trending. */
  async training(): Promise<boolean> {
    return (await this.#store.read("device")).training ?? this.#trainsByDefault;
  }

  /** Stores the reader's own choice, which overrides the app's default and Global Privacy Control. */
  async setTraining(allowed: boolean): Promise<void> {
    onOrOff("training", allowed);
    await this.#store.change("device", (device) => {
      device.training = allowed;
    });
    this.#changes.tellAll("training");
  }

  /** Returns all that has ever left this device, with a total for each kind of message. */
  traffic(): Promise<TrafficTotal[]> {
    return this.#store.read("traffic");
  }

  /** Returns when a sync last succeeded, if one has. */
  lastSync(): Promise<Date | undefined> {
    return this.#editions.lastSync();
  }

  /** Returns the number of the model in use, unless there has been no sync. */
  async modelVersion(): Promise<number | undefined> {
    await this.#editions.restored;
    return this.#engine.call((engine) => engine.modelVersion());
  }

  /** Waits for the model to start. It returns false if there has been no sync, and so no model. */
  async ready(): Promise<boolean> {
    await this.#editions.restored;
    await this.#editions.startModel();
    return this.#editions.isModelReady;
  }

  /** Fetches the public files that have changed, and enrols with a token not yet used. */
  async sync(): Promise<void> {
    await this.#connected().sync();
  }

  /** Syncs, and sends one upload. Call it on a schedule, never because of a click. */
  async participate(): Promise<Outcome> {
    return this.#connected().participate(true);
  }

  /** Syncs now if the feed is stale, and then syncs and uploads on a fixed timer, until `close`. */
  start(options: StartOptions = {}): void {
    requireKnown("the options", options, ["every", "report"]);
    const { every = 60, report = () => undefined } = options;
    const online = this.#connected();
    numberIn("every", every, 0.1, 7 * DAY);
    if (typeof report !== "function") throw new InputError("report must be a function");
    if (this.#isStarted) throw new InputError("a client can be started only once");
    this.#isStarted = true;
    // In a task of its own, so that an error in the app's code does not stop the timer.
    const tell = (outcome: Outcome) =>
      void setTimeout(() => this.#closing.signal.aborted || report(outcome));
    void online.run(every, tell);
  }

  /** Calls the listener after each change, in this tab or another. It returns a way to stop. */
  onChange(listener: (event: ChangeEvent) => void): () => void {
    const handle = (event: Event) => listener(event as ChangeEvent);
    this.addEventListener("change", handle);
    return () => this.removeEventListener("change", handle);
  }

  #connected(): Online {
    if (!this.#online) throw new InputError("this client was opened without a server");
    return this.#online;
  }

  /** Returns what a feed depends on. Where storage is denied, that is a reader with no history. */
  async #readerRecords(): Promise<ReaderRecords> {
    await this.#editions.restored;
    const blank = blankRecords();
    const [history = blank.history, blocked = blank.blocked] = await Promise.all([
      this.#store.read("history").catch(ignoreStorageError),
      this.#store.read("blocked").catch(ignoreStorageError),
    ]);
    return { impressions: within(history, now() - this.#retention), kept: history.kept, blocked };
  }

  async #eraseOldClicks(): Promise<void> {
    const history = await this.#store.read("history");
    if (within(history, now() - this.#retention).length === history.impressions.length) return;
    await this.#store.change("history", (stored) => expire(stored, now(), this.#retention));
  }

  #count(transfer: Transfer): void {
    const counting = this.#store.change("traffic", (totals) => addTransfer(totals, transfer));
    counting.then(() => this.#changes.tellAll("traffic"), ignoreStorageError);
  }
}
