/** The fixed timer on which a device syncs and uploads. Nothing that a reader does can move it. */

import { nextTick } from "../ledger/pacing.js";
import { now, pause } from "../time.js";

// A page that was frozen, or kept for the Back button, wakes when the reader returns to it. A tick
// that is later than this would show that moment, so it is dropped.
const MOST_LATE_SECONDS = 2;
// A reader who opens a story in another tab is still there, and one who left a tab open is not.
const HIDDEN_SECONDS = 300;

/** What a timer needs. */
export interface Timer {
  every: number;
  closed: AbortSignal;
  /** Returns the device's present phase. */
  phase(): Promise<number>;
  /** Is given the moment of each tick. */
  onTick(tick: number): Promise<void>;
}

/** Calls `onTick` at each tick while the page is in use, until the client is closed. */
export async function runTimer({ every, closed, phase, onTick }: Timer): Promise<void> {
  const page: Document | undefined = globalThis.document;
  let lastSeen = now();
  const noteSeen = () => {
    lastSeen = now();
  };
  page?.addEventListener("visibilitychange", noteSeen, { signal: closed });

  let tick = now();
  while (!closed.aborted) {
    // The last tick counts too, because a wait may end a moment early.
    const after = Math.max(now(), Math.min(tick, now() + every) + 1e-3);
    tick = nextTick(after, await phase(), every);
    await pause(tick - now(), closed);
    const isInUse = !page?.hidden || now() - lastSeen < HIDDEN_SECONDS;
    const isOnTime = Math.abs(now() - tick) < MOST_LATE_SECONDS;
    if (isInUse && isOnTime && !closed.aborted) await onTick(tick);
  }
}
