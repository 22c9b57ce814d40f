/** What an attempt to take part comes to. */

import { DismissalError, messageOf, NetworkError } from "../errors.js";

/**
 * What came of `participate`. It never depends on clicks.
 *
 * "dropped" was charged but did not arrive. "idle", "refused" and "offline" cost nothing.
 */
export interface Outcome {
  status: "contributed" | "dropped" | "idle" | "refused" | "offline";
  reason: string;
}

/** Returns the outcome of an error that came before anything was charged. */
export function outcomeOf(error: unknown): Outcome {
  const reason = messageOf(error);
  if (error instanceof DismissalError) return { status: "idle", reason };
  return { status: error instanceof NetworkError ? "offline" : "refused", reason };
}
