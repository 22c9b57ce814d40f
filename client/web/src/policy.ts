/** What a device's owner allows. The server cannot loosen it. */

import { numberIn, requireKnown, text } from "./arguments.js";
import { InputError } from "./errors.js";

/** The most that a device gives away, and on what terms. */
export interface Policy {
  /** The reader's privacy budget, ε. The default is 2. */
  readonly epsilon: number;
  /** The chance that the guarantee fails, δ. The default is 1e-6. */
  readonly delta: number;
  /** The helper's public key, in hexadecimal. Without it, nothing is ever uploaded. */
  readonly helper: string | undefined;
  /** If set, the budget covers any stretch of this many days, and not the store's lifetime. */
  readonly renewDays: number | undefined;
  /** Impressions older than this are never read, and are erased. The default is 90. */
  readonly retentionDays: number;
  /** The time that preparing an upload always takes. The default is 1. */
  readonly computeSeconds: number;
}

const FIELDS = ["epsilon", "delta", "helper", "renewDays", "retentionDays", "computeSeconds"];
const MIN_DAYS = 1e-6;

/** Returns the whole policy, with defaults for what is left out, or throws InputError. */
export function checkedPolicy(given: Partial<Policy>): Policy {
  requireKnown("policy", given, FIELDS);
  const { epsilon = 2, delta = 1e-6, retentionDays = 90, computeSeconds = 1 } = given;
  const { helper, renewDays } = given;
  return Object.freeze({
    epsilon: numberIn("epsilon", epsilon, 0.01, Infinity),
    delta: numberIn("delta", delta, 1e-300, 1e-3),
    helper: helper === undefined ? undefined : checkedKey(helper),
    renewDays:
      renewDays === undefined ? undefined : numberIn("renewDays", renewDays, MIN_DAYS, Infinity),
    retentionDays: numberIn("retentionDays", retentionDays, MIN_DAYS, Infinity),
    computeSeconds: numberIn("computeSeconds", computeSeconds, 0.01, 3600),
  });
}

function checkedKey(helper: unknown): string {
  const key = text("helper", helper).trim().toLowerCase();
  if (/^[0-9a-f]{64}$/.test(key)) return key;
  throw new InputError(`helper must be a key of 64 hexadecimal digits, not "${key}"`);
}
