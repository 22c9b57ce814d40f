/** The ledger as it is stored, and what it adds up to. */

import type { Policy } from "../policy.js";
import { DAY } from "../time.js";
import { Budget } from "./accounting.js";

/** A reader's privacy budget. If it renews, all but the lifetime figures are of this period. */
export interface Spending {
  epsilon: number;
  delta: number;
  /** The ε that training and trending have used together. */
  spent: number;
  left: number;
  /**
   * The share of the budget that is used, from 0 to 1. Show this one in a meter: it grows evenly,
   * whereas `spent` leaps to about half of ε with the first click that is sent.
   */
  share: number;
  /** The training rounds, the trending windows and the uploads, with or without clicks in them. */
  rounds: number;
  windows: number;
  uploads: number;
  lifetimeEpsilon: number;
  lifetimeRounds: number;
}

/** What was charged in one day, or in all the days up to it that need not be told apart. */
export interface DayTotal {
  day: number;
  renyi: number;
  rounds: number;
  windows: number;
  uploads: number;
}

/** The device's part in a task that has not closed. */
export interface OpenTask {
  id: string;
  kind: keyof Ledger["turns"];
  closes: number;
  /** The sum of the norms of its uploads. */
  norms: number;
  uploads: number;
}

/** Three moments for one kind of task. */
export interface Turns {
  /** When the latest of the forgotten tasks closed. */
  closed: number;
  /** When the device will hold all its turns again. */
  full: number;
  lastUpload: number;
}

/** All that a device remembers of its uploads. */
export interface Ledger {
  /** The Rényi order of the charges, which the first one fixes. */
  order?: number;
  days: DayTotal[];
  openTasks: OpenTask[];
  turns: { training: Turns; trending: Turns };
}

/** Returns the ledger of a device that has sent nothing. */
export function emptyLedger(): Ledger {
  const never = () => ({ closed: 0, full: 0, lastUpload: 0 });
  return { days: [], openTasks: [], turns: { training: never(), trending: never() } };
}

/** Returns the time after which charges count against the budget now. */
export function periodStart(policy: Policy, now: number): number {
  return policy.renewDays ? now - policy.renewDays * DAY : -Infinity;
}

/** Returns whether a day's total counts. It does until the whole day has left the period. */
export function countsSince(total: DayTotal, since: number): boolean {
  return (total.day + 1) * DAY > since;
}

/** Returns the sum of these totals, under the latest of their days. */
export function sumOf(days: DayTotal[]): DayTotal {
  const sum = { day: 0, renyi: 0, rounds: 0, windows: 0, uploads: 0 };
  for (const total of days) {
    sum.day = Math.max(sum.day, total.day);
    sum.renyi += total.renyi;
    sum.rounds += total.rounds;
    sum.windows += total.windows;
    sum.uploads += total.uploads;
  }
  return sum;
}

/** Sums up the charges, for the present period and for the reader's lifetime. */
export function spending(ledger: Ledger, policy: Policy, now: number): Spending {
  const { epsilon, delta } = policy;
  const budget = new Budget(epsilon, delta, ledger.order);
  const since = periodStart(policy, now);
  const period = sumOf(ledger.days.filter((total) => countsSince(total, since)));
  const lifetime = sumOf(ledger.days);
  const spent = budget.epsilonAfter(period.renyi);
  return {
    epsilon,
    delta,
    spent,
    left: Math.max(0, epsilon - spent),
    share: period.renyi < budget.renyiLimit ? period.renyi / budget.renyiLimit : 1,
    rounds: period.rounds,
    windows: period.windows,
    uploads: period.uploads,
    lifetimeEpsilon: budget.epsilonAfter(lifetime.renyi),
    lifetimeRounds: lifetime.rounds,
  };
}
