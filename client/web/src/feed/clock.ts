/**
 * A time by which clicks may be erased, on a device whose clock can be wrong.
 *
 * Erasing cannot be undone, and a clock that leaps ahead looks just like a long absence. So a leap
 * is believed only once the clock has run on from it for a day.
 */

import { DAY } from "../time.js";

const LONGEST_STEP = 14 * DAY; // that is believed at once
const CONFIRMATION = DAY;

/** The stored readings of the clock. */
export interface Clock {
  trusted?: number;
  /** The first reading after a leap that is not yet believed. */
  doubted?: number;
}

/** Takes a reading of the clock, and returns the latest time that is believed. */
export function trustedTime(clock: Clock, now: number): number {
  if (clock.doubted !== undefined && now >= clock.doubted + CONFIRMATION) {
    clock.trusted = clock.doubted;
    clock.doubted = undefined;
  }
  if (clock.trusted === undefined || now <= clock.trusted + LONGEST_STEP) {
    clock.trusted = now;
    clock.doubted = undefined;
  } else if (clock.doubted === undefined || now < clock.doubted) {
    clock.doubted = now;
  }
  return clock.trusted;
}
