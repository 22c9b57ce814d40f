/** How bytes get to a server and back. */

import { readWhole } from "./messages.js";

/** One HTTP request: a POST if it has a body, and otherwise a GET. */
export interface TransportRequest {
  url: string;
  body?: Uint8Array;
  /** Whether a copy in an HTTP cache must not be used as it is. */
  cache: "default" | "no-cache" | "reload";
  /** Given when the request has taken too long, or the client is closed. */
  signal: AbortSignal;
}

/** The answer to a request, whatever its status. */
export interface TransportResponse {
  status: number;
  body: Uint8Array;
  /** Its Last-Modified header, if it has one. */
  modified?: Date;
}

/** Makes a request, and rejects if no answer came. It must send no cookie and no Referer. */
export type Transport = (request: TransportRequest) => Promise<TransportResponse>;

/** The default transport, which uses `fetch`. */
export const fetchTransport: Transport = async ({ url, body, cache, signal }) => {
  // With no header of our own, a request across origins needs no preflight.
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    body: body && new Uint8Array(body),
    cache,
    signal,
    credentials: "omit",
    referrerPolicy: "no-referrer",
  });
  const modified = response.headers.get("last-modified");
  return {
    status: response.status,
    body: response.body ? await readWhole(response.body) : new Uint8Array(),
    modified: modified ? new Date(modified) : undefined,
  };
};
