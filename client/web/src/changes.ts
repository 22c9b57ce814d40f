/** Telling an app, in this tab and in the others, that something it may be showing has changed. */

/**
 * What has changed.
 *
 * - `feed`: new articles, trends or a new model are in use, or the first feed has arrived.
 * - `model`: the model has started, so feeds are personal from now on.
 * - `history`: an impression or a click was recorded.
 * - `erased`: clicks were forgotten. Show no feed that was made before.
 * - `blocked`, `training`, `budget`, `traffic`: the method of that name has a new answer.
 */
export type Change =
  "feed" | "model" | "history" | "erased" | "blocked" | "training" | "budget" | "traffic";

/** The `change` event of a client. */
export class ChangeEvent extends Event {
  readonly what: Change;

  constructor(what: Change) {
    super("change");
    this.what = what;
  }
}

/** Sends the changes of one store to all its clients. */
export class Changes {
  readonly #target: EventTarget;
  readonly #channel: BroadcastChannel;
  readonly #closed: AbortSignal;

  /** Another tab's new edition is first put in use by `onNewEdition`, which then tells this tab. */
  constructor(name: string, target: EventTarget, closed: AbortSignal, onNewEdition: () => void) {
    this.#target = target;
    this.#closed = closed;
    this.#channel = new BroadcastChannel(`fednews ${name}`);
    this.#channel.onmessage = ({ data }: MessageEvent<Change>) =>
      data === "feed" ? onNewEdition() : this.tellThisTab(data);
    closed.addEventListener("abort", () => this.#channel.close());
  }

  /** Tells every client of the store. */
  tellAll(what: Change): void {
    this.tellOtherTabs(what);
    this.tellThisTab(what);
  }

  /** Tells the other clients of the store. */
  tellOtherTabs(what: Change): void {
    if (!this.#closed.aborted) this.#channel.postMessage(what);
  }

  /** Tells this client's app, in a task of its own, so that no listener runs inside an upload's. */
  tellThisTab(what: Change): void {
    setTimeout(() => this.#closed.aborted || this.#target.dispatchEvent(new ChangeEvent(what)));
  }
}
