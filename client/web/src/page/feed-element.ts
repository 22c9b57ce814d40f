/** `<fednews-feed>`: a whole feed in one element. */

import type { Recommendation } from "../article.js";
import type { Change } from "../changes.js";
import { Client } from "../client.js";
import { InputError } from "../errors.js";
import type { ClientOptions } from "../options.js";
import { now, waitAtMost } from "../time.js";
import { part, STYLE, storyCard } from "./story-card.js";
import { VisibleList } from "./visible-list.js";

const LOADING = "Loading the news…";
const UNAVAILABLE = "The news cannot be loaded just now.";
const NOTHING_LEFT = "There are no more stories here.";
// A link is followed once its click is stored, or after this long if the storage hangs.
const CLICK_SECONDS = 1;
// A list from a catalogue that is older than this gives way to the next one that arrives.
const FRESH_SECONDS = 120;

/** A started client, which all elements with the same settings share for the life of the page. */
interface SharedClient {
  client: Client;
  /** Has a `failed` event for each sync that fails. */
  failures: EventTarget;
  hasFailed: boolean;
}
const sharedClients = new Map<string, Promise<SharedClient>>();

/** Shows a reader's feed, and records what they see and open. */
export class FeedElement extends HTMLElement {
  static readonly observedAttributes = ["count", "category", "similar-to", "pictures"];
  readonly #list = part("ol", "list");
  readonly #status = part("p", "status");
  #shared: SharedClient | undefined;
  #visible: VisibleList | undefined;
  #connection = new AbortController();
  #refreshes = 0;
  #isStale = false;

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    // Unlike a style element, this needs no `unsafe-inline`.
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(STYLE);
    root.adoptedStyleSheets = [sheet];
    this.#status.role = "status";
    root.append(this.#status, this.#list);
  }

  /** The element's client, for a page's own controls, such as `setTraining` and `forget`. */
  get client(): Promise<Client> {
    return this.#open().then(({ client }) => client);
  }

  /** Ranks again, and shows the result. */
  async refresh(): Promise<void> {
    const shared = this.#shared;
    if (!shared) return;
    const { client } = shared;
    const refresh = ++this.#refreshes;
    try {
      const count = Number(this.getAttribute("count") ?? 10);
      const category = this.getAttribute("category") ?? undefined;
      const lastSync = await client.lastSync();
      const like = this.getAttribute("similar-to");
      const feed = await (like
        ? client.similar(like, count)
        : client.recommend(count, { category }));
      const isSynced = feed.length > 0 || (await client.modelVersion()) !== undefined;
      if (refresh !== this.#refreshes) return; // a later one has begun
      this.#show(client, feed);
      this.#isStale = lastSync !== undefined && now() - Number(lastSync) / 1000 > FRESH_SECONDS;
      if (feed.length) this.#status.textContent = "";
      else if (isSynced) this.#status.textContent = NOTHING_LEFT;
      else this.#status.textContent = shared.hasFailed ? UNAVAILABLE : LOADING;
    } catch (error) {
      this.#fail(error);
    }
  }

  /** The browser calls this when the element joins a page. */
  connectedCallback(): void {
    this.#connection = new AbortController();
    this.#status.textContent = LOADING;
    this.#connect(this.#connection.signal).catch((error) => this.#fail(error));
  }

  /** The browser calls this when the element leaves a page. */
  disconnectedCallback(): void {
    this.#connection.abort();
    this.#visible?.close();
    this.#shared = undefined;
    this.#refreshes += 1;
  }

  /** The browser calls this when one of the observed attributes is set. */
  attributeChangedCallback(): void {
    void this.refresh();
  }

  async #connect(signal: AbortSignal): Promise<void> {
    const shared = await this.#open();
    if (signal.aborted) return;
    this.#shared = shared;
    const stopListening = shared.client.onChange(({ what }) => this.#onChange(what));
    signal.addEventListener("abort", stopListening);
    shared.failures.addEventListener("failed", () => this.#onChange("feed"), { signal });
    // A page that comes back by the Back button would still offer the story that was just read.
    addEventListener("pageshow", (event) => event.persisted && this.refresh(), { signal });
    await this.refresh();
  }

  async #open(): Promise<SharedClient> {
    const attribute = (name: string) => this.getAttribute(name) ?? undefined;
    const number = (name: string) =>
      this.hasAttribute(name) ? Number(attribute(name)) : undefined;
    const training = attribute("training") ?? "on";
    if (training !== "on" && training !== "off") {
      throw new InputError(`training must be "on" or "off", not "${training}"`);
    }
    const options: ClientOptions = {
      server: attribute("server"),
      files: attribute("files"),
      token: attribute("token"),
      name: attribute("name"),
      training: training === "on",
      policy: {
        helper: attribute("helper"),
        epsilon: number("epsilon"),
        renewDays: number("renew-days"),
      },
    };
    const key = JSON.stringify(options);
    const opening = sharedClients.get(key) ?? startClient(options);
    sharedClients.set(key, opening);
    return opening;
  }

  #onChange(what: Change): void {
    const wantsNews = this.#isStale || this.#list.childElementCount === 0;
    if (what === "erased" || what === "blocked" || (what === "feed" && wantsNews))
      void this.refresh();
  }

  #show(client: Client, feed: Recommendation[]): void {
    const links = () => [...this.#list.querySelectorAll("a")];
    const focused = links().indexOf(this.shadowRoot?.activeElement as HTMLAnchorElement);
    const visible = new VisibleList(client);
    const cards = feed.map((article) => {
      const { card, link } = storyCard(article, this.hasAttribute("pictures"));
      const open = (event: MouseEvent) => void this.#openStory(event, article, visible);
      link.addEventListener("click", open);
      link.addEventListener("auxclick", (event) => event.button === 1 && open(event));
      link.addEventListener("keydown", ({ key }) => key === "Enter" && !link.href && link.click());
      visible.add(card, article);
      return card;
    });
    this.#visible?.close();
    this.#visible = visible;
    this.#list.replaceChildren(...cards);
    if (focused >= 0) links()[Math.min(focused, cards.length - 1)]?.focus();
  }

  /** Stores the click, and then follows the link, unless the page does that itself. */
  async #openStory(event: MouseEvent, article: Recommendation, visible: VisibleList) {
    const isForThisTab =
      event.button === 0 && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (isForThisTab) event.preventDefault();
    if (event.detail > 1) return; // the second half of a double click
    this.#isStale = false; // the list must not move under a reader who is using it
    const storing = visible.click(article).catch((error) => this.#tell("fednews-error", error));
    await waitAtMost(CLICK_SECONDS, storing);
    if (isForThisTab && this.#tell("fednews-open", article) && article.url) {
      location.assign(article.url);
    }
  }

  #fail(error: unknown): void {
    if (this.#list.childElementCount === 0) this.#status.textContent = UNAVAILABLE;
    if (this.#tell("fednews-error", error)) console.error(error);
  }

  /** Dispatches an event, and returns whether no listener has cancelled it. */
  #tell(type: string, detail: unknown): boolean {
    return this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, cancelable: true }));
  }
}

async function startClient(options: ClientOptions): Promise<SharedClient> {
  const client = await Client.open(options);
  const shared = { client, failures: new EventTarget(), hasFailed: false };
  client.start({
    report: ({ status, reason }) => {
      shared.hasFailed = status === "offline" || status === "refused";
      if (!shared.hasFailed) return;
      console.warn(`fednews: ${reason}`);
      shared.failures.dispatchEvent(new Event("failed"));
    },
  });
  return shared;
}
