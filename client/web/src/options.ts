/** The settings of `Client.open`. */

import { numberIn, onOrOff, requireKnown, safeUrl, text } from "./arguments.js";
import { InputError } from "./errors.js";
import { fetchTransport, type Transport } from "./network/transport.js";
import { checkedPolicy, type Policy } from "./policy.js";
import type { Storage } from "./store/storage.js";

/** Where a client calls, what it allows, and where it keeps the reader's data. */
export interface ClientOptions {
  /** The leader's HTTP address. It must be https, unless it is on loopback. */
  server?: string;
  /** The address of a static host or a CDN that mirrors the server's public files. */
  files?: string;
  /** A token from the operator, or "open" if the server has open enrolment. Uploads need one. */
  token?: string;
  policy?: Partial<Policy>;
  /** Give false to keep training off until `setTraining(true)`. The reader's choice overrides it. */
  training?: boolean;
  /** The name of the IndexedDB database, or in Node the folder. The default is "fednews". */
  name?: string;
  /** The seconds allowed for a small call. A file gets 12 times as long. The default is 10. */
  timeout?: number;
  storage?: Storage;
  transport?: Transport;
}

/** Returns the options with their defaults, or throws InputError. */
export function checkedOptions(options: ClientOptions) {
  const known = "server files token policy training name timeout storage transport".split(" ");
  requireKnown("the options", options, known);
  const { server, files, token, storage, policy = {}, training = true } = options;
  const { name = "fednews", timeout = 10, transport = fetchTransport } = options;
  if (typeof transport !== "function") throw new InputError("transport must be a function");
  if (!globalThis.crypto?.subtle) {
    throw new InputError("fednews-web needs a page that is served over https, or from localhost");
  }
  const browser = globalThis.navigator as { globalPrivacyControl?: boolean } | undefined;
  return {
    server: server === undefined ? undefined : safeUrl("server", server),
    mirror: files === undefined ? undefined : safeUrl("files", files),
    token: token === undefined ? undefined : text("token", token).trim(),
    policy: checkedPolicy(policy),
    trainsByDefault: onOrOff("training", training) && !browser?.globalPrivacyControl,
    name: text("name", name),
    timeout: numberIn("timeout", timeout, 0.001, 3600),
    storage,
    transport,
  };
}
