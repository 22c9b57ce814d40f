/** When a device uploads, and how fast it spends. */

import { viewOf } from "../bytes.js";

// One upload to a trending task may use this share of the turns that the device has saved up.
const SPENDING_RATE = 0.5;

/** Returns the phase that a key gives a timer, from 0 to under 1. */
export function phaseOf(key: Uint8Array): number {
  return viewOf(key).getUint32(0, true) / 2 ** 32;
}

/** Returns the timer's first tick after a moment. The clock fixes it, so it outlasts a page. */
export function nextTick(after: number, phase: number, every: number): number {
  return (Math.floor(after / every - phase) + 1 + phase) * every;
}

/**
 * A device saves up one turn every `turnSeconds`, and never holds more than `maxTurns`.
 *
 * A turn is the cost of one vector of the full norm. The device keeps one number, the time by which
 * it is `full` again. The pace only spreads a budget out; the ledger enforces it.
 */
export interface Pace {
  turnSeconds: number;
  maxTurns: number;
}

/** Returns the turns that a device holds now. */
export function savedTurns(pace: Pace, full: number, now: number): number {
  return pace.maxTurns - (believed(pace, full, now) - now) / pace.turnSeconds;
}

/** Returns when a device that spends these turns now will be full again. */
export function fullAfter(pace: Pace, full: number, now: number, turns: number): number {
  return believed(pace, full, now) + turns * pace.turnSeconds;
}

/** Returns the squared norm allowed to an upload to trending, after norms that sum to `inTask`. */
export function squaredLimit(saved: number, inTask: number, squaredBound: number): number {
  const allowed = SPENDING_RATE * Math.max(saved, 0) * squaredBound;
  return Math.floor((Math.sqrt(inTask ** 2 + allowed) - inTask) ** 2 + 1e-6);
}

/** A time beyond what spending can lead to comes from a wrong clock or an earlier plan. */
function believed(pace: Pace, full: number, now: number): number {
  const isPossible = full <= now + (pace.maxTurns + 1) * pace.turnSeconds;
  return isPossible ? Math.max(full, now) : now;
}
