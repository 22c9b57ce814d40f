/** A publisher's site, and on another origin a relay to the leader that can watch and lie. */

import { once } from "node:events";
import { accessSync, constants } from "node:fs";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingHttpHeaders, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { delimiter, extname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { type BrowserContext, chromium } from "playwright-core";
import type * as sdk from "../../src/index.js";
import type { Counterpart } from "./counterpart.js";

declare global {
  var fednews: typeof sdk;
  var client: sdk.Client;
}

const DIST = fileURLToPath(new URL("../../dist/browser", import.meta.url));
const PAGE_SCRIPT = 'import * as fednews from "/fednews/index.js"; window.fednews = fednews;';
const TYPES: Record<string, string> = {
  ".js": "text/javascript",
  ".mjs": "text/javascript",
  ".wasm": "application/wasm",
};

/** One request, as a server saw it. */
export interface Seen {
  path: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
  answerBytes: number;
  time: number;
}

/** Starts the Chromium on PATH. */
export function launchChromium() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const folders = (process.env.PATH ?? "").split(delimiter);
  const paths = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  const executablePath = paths.find((path) => {
    try {
      accessSync(path, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
  if (!executablePath) throw new Error("the tests need Chromium on PATH");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Both servers. Pages are served under the Content-Security-Policy that the manual gives. */
export class Site {
  url = "";
  relay = "";
  /** The requests to the relay, and those to the site itself. */
  readonly calls: Seen[] = [];
  readonly visits: string[] = [];
  /** Answers that the relay gives in the leader's place, by path. */
  readonly forged = new Map<string, Uint8Array>();
  /** The site's pages and other files, by path. */
  readonly pages = new Map<string, string | Buffer>([
    ["/", '<!doctype html><script type="module" src="/page.js"></script>'],
    ["/page.js", PAGE_SCRIPT],
  ]);
  isLeaderDown = false;
  hasRuntime = true;
  readonly #counterpart: Counterpart;
  #gate: Promise<void> = Promise.resolve();
  readonly #stops: (() => void)[] = [];

  constructor(counterpart: Counterpart) {
    this.#counterpart = counterpart;
  }

  async start(): Promise<this> {
    this.url = await this.#listen(this.#serveSite);
    this.relay = await this.#listen(this.#serveRelay);
    return this;
  }

  stop(): void {
    for (const stop of this.#stops) stop();
  }

  /** Makes requests to the leader wait, until the gate is opened. */
  holdLeader() {
    const gate = { open: () => {} };
    this.#gate = new Promise((resolve) => {
      gate.open = resolve;
    });
    return gate;
  }

  /** The distinct uploads that have arrived, in hexadecimal. */
  get uploads(): string[] {
    const posts = this.calls.filter(({ path }) => path === "/v1/uploads");
    return [...new Set(posts.map(({ body }) => body.toString("hex")))];
  }

  /** The options of a reader who takes part. The machine that tests may be busy, and so slow. */
  options(more: sdk.ClientOptions = {}): sdk.ClientOptions {
    const policy = { helper: this.#counterpart.helper, computeSeconds: 2, ...more.policy };
    return { server: this.relay, token: "open", ...more, policy };
  }

  /** Opens a tab with a `client` in it. */
  async tab(context: BrowserContext, more: sdk.ClientOptions = {}) {
    const page = await context.newPage();
    await page.goto(this.url);
    await page.evaluate(async (options) => {
      globalThis.client = await fednews.Client.open(options);
    }, this.options(more) as object);
    return page;
  }

  readonly #serveSite: RequestListener = async (request, response) => {
    const path = new URL(request.url ?? "", this.url).pathname;
    this.visits.push(path);
    let content = this.pages.get(path);
    if (path.startsWith("/fednews/") && (this.hasRuntime || !path.endsWith(".wasm"))) {
      content = await readFile(path.replace("/fednews", DIST)).catch(() => undefined);
    }
    const policy = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self'";
    response.writeHead(content ? 200 : 404, {
      "content-type": TYPES[extname(path)] ?? "text/html; charset=utf-8",
      "content-security-policy": `${policy} ${this.relay}`,
      "cache-control": content ? "max-age=3600" : "no-store",
    });
    response.end(content);
  };

  readonly #serveRelay: RequestListener = async (request, response) => {
    const { url: path = "", method, headers } = request;
    const time = Date.now() / 1000;
    const body = await buffer(request).catch(() => undefined);
    if (!body || this.isLeaderDown) return void response.destroy();
    const seen = { path, headers, body, answerBytes: 0, time };
    this.calls.push(seen);
    await this.#gate;
    const answer = await fetch(this.#counterpart.server + path, {
      method,
      body: method === "POST" ? new Uint8Array(body) : undefined,
      headers: headers.origin ? { origin: headers.origin } : {},
    });
    const content = this.forged.get(path) ?? new Uint8Array(await answer.arrayBuffer());
    seen.answerBytes = content.length;
    response.writeHead(this.forged.has(path) ? 200 : answer.status, {
      "access-control-allow-origin": answer.headers.get("access-control-allow-origin") ?? "",
      "cache-control": answer.headers.get("cache-control") ?? "no-store",
      "set-cookie": "tracker=1", // which the browser must not take
    });
    response.end(content);
  };

  async #listen(listener: RequestListener): Promise<string> {
    const server = createServer(listener).listen(0, "127.0.0.1");
    await once(server, "listening");
    this.#stops.push(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }
}
