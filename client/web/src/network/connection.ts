/** All that the SDK sends and receives, with its retries. */

import { create, toBinary } from "@bufbuild/protobuf";
import { sha256, toHex } from "../bytes.js";
import { DismissalError, NetworkError, RefusalError } from "../errors.js";
import {
  EnrolmentSchema,
  type Notice,
  NoticeSchema,
} from "../generated/fednews/shared/gateway/gateway_pb.js";
import { pause } from "../time.js";
import type { TaskKind } from "../uploads/task.js";
import { parse } from "./messages.js";
import type { MessageKind, Transfer } from "./traffic.js";
import type { Transport, TransportRequest, TransportResponse } from "./transport.js";

const PROTOCOL_VERSION = 1;
const TRIES = 3;
const FIRST_PAUSE = 0.5;
const FILE_TIMEOUTS = 12; // a download may take this many times as long as a small call

/** The server does not know this device, for instance since it was restored from a backup. */
export class NotEnrolledError extends RefusalError {}

/** Where a device calls, and how. It has a server, a mirror of the public files, or both. */
export interface ConnectionSettings {
  server: string | undefined;
  mirror: string | undefined;
  transport: Transport;
  timeout: number;
  closed: AbortSignal;
  onTransfer: (transfer: Transfer) => void;
}

/** The device's calls. No request depends on clicks, apart from the secret shares in an upload. */
export class Connection {
  readonly #settings: ConnectionSettings;

  constructor(settings: ConnectionSettings) {
    this.#settings = settings;
  }

  /** Asks for the notice. The mirror's stands in while the server is away, if it is no older. */
  async look(lastSync: Date | undefined): Promise<Notice> {
    const { server, mirror } = this.#settings;
    const get = (url: string) => this.#retrying(() => this.#request("notice", url, "no-cache"));
    const fromMirror = async (error: unknown) => {
      if (!(mirror && error instanceof NetworkError)) throw error;
      const copy = await get(`${mirror}/notice`);
      if (lastSync && copy.modified && copy.modified < lastSync) throw error;
      return copy;
    };
    const answer = server ? get(`${server}/v1/notice`).catch(fromMirror) : get(`${mirror}/notice`);
    const notice = parse(NoticeSchema, (await answer).body);
    if (notice.version !== PROTOCOL_VERSION) {
      throw new RefusalError(`the server speaks version ${notice.version}; upgrade the app`);
    }
    return notice;
  }

  /** Downloads a public file, and checks it against its name. */
  file(name: string): Promise<Uint8Array> {
    const { server, mirror } = this.#settings;
    return this.#retrying(async (isRetry) => {
      const from = async (folder: string) => {
        // A cache may be holding a damaged copy.
        const cache = isRetry ? "reload" : "default";
        const { body } = await this.#request("files", `${folder}/${name}`, cache);
        if (toHex(await sha256(body)) === name) return body;
        throw new NetworkError("a download was damaged: its hash is not its name");
      };
      if (!mirror) return from(`${server}/v1/files`);
      if (!server) return from(mirror);
      return from(mirror).catch(() => from(`${server}/v1/files`)); // a mirror may lag behind
    });
  }

  /** Puts the device's public key on the roster, in exchange for a token. */
  async enrol(token: string, identity: Uint8Array): Promise<void> {
    const body = toBinary(EnrolmentSchema, create(EnrolmentSchema, { token, identity }));
    await this.#post("enrolment", "/v1/enrolments", body);
  }

  /** Sends an upload. A retry sends the same bytes, which are counted once. */
  async submit(kind: TaskKind, upload: Uint8Array): Promise<void> {
    await this.#post(kind, "/v1/uploads", upload);
  }

  #post(kind: MessageKind, path: string, body: Uint8Array): Promise<TransportResponse> {
    const url = this.#settings.server + path;
    return this.#retrying(() => this.#request(kind, url, "default", body));
  }

  async #request(
    kind: MessageKind,
    url: string,
    cache: TransportRequest["cache"],
    body?: Uint8Array,
  ): Promise<TransportResponse> {
    const { transport, timeout, closed, onTransfer } = this.#settings;
    if (closed.aborted) throw new NetworkError("the client is closed");
    const seconds = kind === "files" ? FILE_TIMEOUTS * timeout : timeout;
    const ending = new AbortController();
    void pause(seconds, AbortSignal.any([closed, ending.signal])).then(() => ending.abort());
    const { host } = new URL(url);
    let answer: TransportResponse;
    try {
      answer = await transport({ url, body, cache, signal: ending.signal });
    } catch (cause) {
      if (cause instanceof RefusalError) throw cause;
      // A browser does not tell a script which of the two it was.
      const reason = "it is offline, or does not allow this site";
      throw new NetworkError(`the news server at ${host} cannot be reached: ${reason}`, { cause });
    } finally {
      ending.abort();
    }
    onTransfer({ kind, sent: body?.length ?? 0, received: answer.body.length });
    if (answer.status !== 200) throw failure(host, kind, answer);
    return answer;
  }

  async #retrying<Result>(attempt: (isRetry: boolean) => Promise<Result>): Promise<Result> {
    for (let tried = 0; ; tried++) {
      try {
        return await attempt(tried > 0);
      } catch (error) {
        if (!(error instanceof NetworkError) || tried === TRIES - 1) throw error;
        await pause(FIRST_PAUSE * 2 ** tried * (0.5 + Math.random()), this.#settings.closed);
      }
    }
  }
}

/** Returns the error for a status. Only the leader's own refusals have a reason fit to show. */
function failure(host: string, kind: MessageKind, { status, body }: TransportResponse): Error {
  const isRefusal = [400, 401, 403, 410, 413, 422].includes(status);
  if (!isRefusal || kind === "notice" || kind === "files") {
    return new NetworkError(`the news server at ${host} is not available (status ${status})`);
  }
  const reason = new TextDecoder().decode(body.subarray(0, 400));
  if (status === 410) return new DismissalError(reason);
  return status === 401 ? new NotEnrolledError(reason) : new RefusalError(reason);
}
