/** What moves an article in every reader's feed: published trends, and the editors' choices. */

import { readHalves } from "../bytes.js";
import { RefusalError } from "../errors.js";
import {
  type Editorial,
  EditorialSchema,
  type Trends,
  TrendsSchema,
} from "../generated/fednews/shared/gateway/gateway_pb.js";
import { parse } from "../network/messages.js";
import type { Signal } from "./ranking.js";

const MAX_PINS = 10;
const MAX_ENTRIES = 1000;
const MAX_TREND = 3;
const MAX_BOOST = 10;

/** The signal of an article that neither file names. */
export const NO_SIGNAL: Signal = { trend: 0, boost: 0, popularity: 0, pin: 0 };

/** The two files. Their entries fade and end by the device's clock. */
export class Signals {
  readonly #trends: Trends;
  readonly #editorial: Editorial;

  /** Reads the files, or refuses them. Either may be empty. */
  constructor(trends: Uint8Array, editorial: Uint8Array) {
    this.#trends = parse(TrendsSchema, trends);
    this.#editorial = parse(EditorialSchema, editorial);
    const { ids, scores, halfLife, freshUntil } = this.#trends;
    if (ids.length > MAX_ENTRIES || scores.length !== 2 * ids.length) {
      throw new RefusalError("the file of trends is malformed");
    }
    if (ids.length && !(halfLife > 0 && Number.isFinite(freshUntil))) {
      throw new RefusalError("the file of trends has no valid time");
    }
    const { pins, boosts, popularity } = this.#editorial;
    if (pins.length > MAX_PINS || Math.max(boosts.length, popularity.length) > MAX_ENTRIES) {
      throw new RefusalError("the editors' file has too many entries");
    }
    const numbers = [...pins, ...boosts, ...popularity].flatMap((each) => [each.until, each.score]);
    if (!numbers.every(Number.isFinite)) {
      throw new RefusalError("the editors' file has a number that is not finite");
    }
  }

  /** Returns the signal that each article named in the files has at this moment. */
  at(now: number): Map<string, Signal> {
    const signals = new Map<string, Signal>();
    const set = (id: string, change: Partial<Signal>) =>
      signals.set(id, { ...NO_SIGNAL, ...signals.get(id), ...change });

    const { ids, scores, halfLife, freshUntil } = this.#trends;
    const fading = 0.5 ** (Math.max(0, now - freshUntil) / halfLife);
    for (const [place, score] of readHalves(scores).entries()) {
      set(ids[place], { trend: Math.fround(clipped(score || 0, MAX_TREND) * fading) });
    }
    const { pins, boosts, popularity } = this.#editorial;
    for (const [place, { id, until }] of pins.entries()) {
      if (now < until) set(id, { pin: place + 1 });
    }
    for (const { id, until, score } of boosts) {
      if (now < until) set(id, { boost: clipped(score, MAX_BOOST) });
    }
    for (const { id, until, score } of popularity) {
      if (now < until) set(id, { popularity: clipped(score, MAX_BOOST) });
    }
    return signals;
  }
}

function clipped(score: number, most: number): number {
  return Math.min(Math.max(score, -most), most);
}
