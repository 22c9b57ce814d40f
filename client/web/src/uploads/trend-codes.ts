/** A device's vector for a trending task: its clicks, as a sum of articles' random codes. */

import { bitAt, fromHex, sha256, viewOf } from "../bytes.js";
import { squaredNorm } from "../feed/vectors.js";

const CODE_LENGTH = 382;
// The last two values count the devices that report clicks on lists, and those with lone clicks.
const COUNTER_NORM = 0.25;
const CODES_NORM = Math.sqrt(1 - COUNTER_NORM ** 2);
const SIGNAL = { surprise: 0, expected: 1, loneClick: 2 };
// Under the pairwise loss, a score is this many times smaller than the log of a click's odds.
const PAIRWISE_SHARPNESS = 2;

/** What a device has to report of one article that it showed. */
export interface Report {
  id: string;
  clicked: boolean;
  /** The clicks that the device's model expected. */
  expected: number;
  /** Whether it was clicked with nothing else to choose. */
  isLone: boolean;
}

/** Shares one impression's clicks out over its candidates, by the softmax of their scores. */
export function expectedClicks(scores: ArrayLike<number>, clicks: number): number[] {
  const logits = Array.from(scores, (score) => PAIRWISE_SHARPNESS * score);
  const highest = Math.max(...logits);
  const odds = logits.map((logit) => Math.exp(logit - highest));
  const total = odds.reduce((sum, each) => sum + each, 0);
  return odds.map((each) => (each * clicks) / total);
}

/** Returns the vector for the window of this name. Its norm is 1, or 0 with nothing to say. */
export async function trendVector(window: string, reports: Report[]): Promise<number[]> {
  const name = new Uint8Array(fromHex(window));
  const key = await crypto.subtle.importKey("raw", name, "AES-CTR", false, ["encrypt"]);
  const coded = new Array<number>(CODE_LENGTH).fill(0);
  const counters = [0, 0];
  const terms = reports.flatMap((report) => signalsOf(report));
  const codes = await Promise.all(terms.map(({ id, signal }) => codeBits(key, id, signal)));
  for (const [term, { weight }] of terms.entries()) {
    const size = weight / Math.sqrt(CODE_LENGTH);
    for (let place = 0; place < CODE_LENGTH; place++) {
      coded[place] += bitAt(codes[term], place) ? -size : size;
    }
  }
  for (const report of reports) counters[Number(report.isLone)] = 1;
  return [...withNorm(coded, CODES_NORM), ...withNorm(counters, COUNTER_NORM)];
}

function signalsOf({ id, clicked, expected, isLone }: Report) {
  if (isLone) return [{ id, signal: SIGNAL.loneClick, weight: 1 }];
  return [
    { id, signal: SIGNAL.surprise, weight: Number(clicked) - expected },
    { id, signal: SIGNAL.expected, weight: expected },
  ];
}

/** Returns the stream of AES-CTR from a counter that starts with the article's key and a signal. */
async function codeBits(key: CryptoKey, id: string, signal: number): Promise<Uint8Array> {
  const counter = new Uint8Array(16);
  counter.set((await sha256(id)).subarray(0, 8));
  viewOf(counter).setUint32(8, signal);
  const zeros = new Uint8Array(Math.ceil(CODE_LENGTH / 8));
  const stream = await crypto.subtle.encrypt({ name: "AES-CTR", counter, length: 32 }, key, zeros);
  return new Uint8Array(stream);
}

/** Scales values to this norm, so that each device that has anything counts the same. */
function withNorm(values: number[], norm: number): number[] {
  const factor = norm / Math.max(Math.sqrt(squaredNorm(values)), 1e-3);
  return values.map((value) => value * factor);
}
