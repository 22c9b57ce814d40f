/** A task: one round of training or one window of trending, with all that fixes its cost. */

import { f64, i64, sha256, toHex, u32 } from "../bytes.js";
import { RefusalError } from "../errors.js";
import type * as pb from "../generated/fednews/shared/uploads/uploads_pb.js";
import { bitLength } from "../prio3/proof.js";
import { DAY } from "../time.js";

const KINDS = ["training", "trending"] as const;
const MIN_VARIANCE = 128;
const MAX_VARIANCE = 2 ** 48;
const MAX_LEVELS = 255;
const MAX_BITS = 32_768; // of a vector's encoding
const MAX_OPEN_SECONDS = 400 * DAY;

export type TaskKind = (typeof KINDS)[number];

/** The terms under which uploads are added up, noised and released once. Names are in hex. */
export interface Task {
  /** The hash of all the terms. Every share is bound to it. */
  id: string;
  kind: TaskKind;
  /** The name of the model's file, or of the window. */
  subject: string;
  length: number;
  /** The largest size of one integer. */
  reach: number;
  clip: number;
  squaredBound: number;
  /** Of the noise that each aggregator adds to each integer. */
  variance: number;
  opens: number;
  closes: number;
  helperState: string;
}

/** An open task, and how the leader asks devices to pace themselves. */
export interface Offer {
  task: Task;
  maxUploads: number;
  turnSeconds: number;
  maxTurns: number;
  recent: number;
  publishedSince: number;
}

/** Returns the offer in a message, or refuses it if it is unsafe or too large. */
export async function decodeOffer(message: pb.TaskOffer): Promise<Offer> {
  const { task, maxUploads, turnSeconds, maxTurns, recent, publishedSince } = message;
  if (!task) throw new RefusalError("the task is malformed");
  const isPaced = turnSeconds > 0 && turnSeconds < Infinity && maxTurns >= 1 && maxTurns <= 1e6;
  if (!isPaced) throw new RefusalError("the task's pace is malformed");
  return {
    task: await decodeTask(task),
    maxUploads,
    turnSeconds,
    maxTurns,
    recent,
    publishedSince,
  };
}

/** Returns the public name of the trending window that opens at this moment. */
export async function windowName(opens: number): Promise<string> {
  return toHex(await sha256("fednews v1 window", i64(opens)));
}

async function decodeTask(message: pb.Task): Promise<Task> {
  requireSafe(message);
  const { kind, length, levels, clip, squaredBound, variance, opens, closes } = message;
  const { subject, keyHash, helperState } = message;
  const shape = [u32(kind), u32(length), u32(levels), f64(clip)];
  const noiseAndTimes = [squaredBound, variance, opens, closes].map(i64);
  const names = [subject, keyHash, helperState];
  return {
    id: toHex(await sha256("fednews v1 task", ...shape, ...noiseAndTimes, ...names)),
    kind: KINDS[kind],
    subject: toHex(subject),
    length,
    reach: (levels - 1) / 2,
    clip,
    squaredBound: Number(squaredBound),
    variance: Number(variance),
    opens: Number(opens),
    closes: Number(closes),
    helperState: toHex(helperState),
  };
}

/** Refuses figures for which the guarantee would not hold, whoever sent them. */
function requireSafe(message: pb.Task): void {
  const { length, levels, clip, squaredBound, variance, opens, closes } = message;
  if (variance % 2n || variance < MIN_VARIANCE || variance > MAX_VARIANCE) {
    throw new RefusalError(`the noise's variance must be even, and from ${MIN_VARIANCE} to 2^48`);
  }
  if (levels % 2 === 0 || levels < 3 || levels > MAX_LEVELS) {
    throw new RefusalError(`the number of levels must be odd, and from 3 to ${MAX_LEVELS}`);
  }
  if (!(length > 0 && clip > 1e-30 && clip < 1e30 && squaredBound > 0 && squaredBound < 2 ** 48)) {
    throw new RefusalError("the length, the clip or the bound on the norm is out of range");
  }
  const hasHashes = message.subject.length === 32 && message.keyHash.length === 32;
  if (!KINDS[message.kind] || !hasHashes || message.helperState.length !== 16) {
    throw new RefusalError("the task is malformed");
  }
  if (opens < 0 || closes <= opens || closes - opens > MAX_OPEN_SECONDS) {
    throw new RefusalError("a task must be open for between a second and 400 days");
  }
  if (length * bitLength(levels - 1) > MAX_BITS) {
    throw new RefusalError(`a task's vector may have at most ${MAX_BITS} bits`);
  }
}
