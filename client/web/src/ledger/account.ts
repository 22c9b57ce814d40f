/**
 * The privacy filter for uploads, which charges for what they really carry.
 *
 * Guarantee: whatever tasks a leader offers, all that a reader uploads stays within the budget.
 * This is the individual Rényi filter of Feldman and Zrnic (2021). Uploads to one task are added up
 * before one noise, so a task costs what one vector would that is as long as all of them together.
 *
 * Costs depend on clicks, and are private. `obstacle` reads none of them, and `charge` writes the
 * same fields whatever the upload holds. So they change nothing but the vector.
 */

import { DismissalError } from "../errors.js";
import { squaredNorm } from "../feed/vectors.js";
import type { Policy } from "../policy.js";
import { DAY } from "../time.js";
import type { Offer } from "../uploads/task.js";
import { Budget, skellamRenyi } from "./accounting.js";
import { fullAfter, savedTurns, squaredLimit } from "./pacing.js";
import { countsSince, type Ledger, periodStart, sumOf, type Turns } from "./spending.js";

const MAX_OPEN_TASKS = 64;

/** One reader's account for one task on offer, at the moment at which an upload began. */
export class Account {
  readonly #ledger: Ledger;
  readonly #policy: Policy;
  readonly #offer: Offer;
  readonly #now: number;
  readonly #turns: Turns;
  readonly #inTask: number;
  readonly #uploads: number;

  constructor(ledger: Ledger, policy: Policy, offer: Offer, now: number) {
    const open = ledger.openTasks.find(({ id }) => id === offer.task.id);
    this.#ledger = ledger;
    this.#policy = policy;
    this.#offer = offer;
    this.#now = now;
    this.#turns = ledger.turns[offer.task.kind];
    this.#inTask = open?.norms ?? 0;
    this.#uploads = open?.uploads ?? 0;
  }

  /** When the device last uploaded to a task of this kind. */
  get lastUpload(): number {
    return this.#turns.lastUpload;
  }

  /** Returns why the device will not upload to the task now, if it will not. */
  obstacle(): string | undefined {
    const { task, maxUploads } = this.#offer;
    // A closed task's sum of norms is forgotten. So no task that closes as early is trusted.
    if (task.closes <= Math.max(this.#now, this.#turns.closed)) return "the task has closed";
    if (this.#uploads >= maxUploads) return "this device has had its turn in this round";
    if (this.#otherOpenTasks().length >= MAX_OPEN_TASKS) return "too many tasks are open";
    if (task.kind === "training" && this.#savedTurns() < 1) {
      return "this device has had its turns for now";
    }
    return undefined;
  }

  /** Returns the squared norm that the pace allows the next upload. */
  squaredLimit(): number {
    const { kind, squaredBound } = this.#offer.task;
    if (kind === "training") return squaredBound;
    return squaredLimit(this.#savedTurns(), this.#inTask, squaredBound);
  }

  /**
   * Enters an upload in the ledger, and returns what may be sent: these integers, or else zeros.
   *
   * The caller stores the ledger before anything is sent.
   */
  charge(integers: number[]): number[] {
    const obstacle = this.obstacle();
    if (obstacle) throw new DismissalError(obstacle);
    const { id, kind, closes, variance, length, squaredBound } = this.#offer.task;
    const ledger = this.#ledger;
    const budget = new Budget(this.#policy.epsilon, this.#policy.delta, ledger.order);
    const cost = (norms: number) => skellamRenyi(budget.order, variance, norms, length);
    const since = periodStart(this.#policy, this.#now);
    const spent = sumOf(ledger.days.filter((total) => countsSince(total, since))).renyi;

    const square = squaredNorm(integers);
    const wanted = this.#inTask + Math.sqrt(square);
    const increase = cost(wanted) - cost(this.#inTask);
    const isAllowed = square <= squaredBound && spent + increase <= budget.renyiLimit;
    const norms = isAllowed ? wanted : this.#inTask;

    this.#noteClosedTasks();
    const open = { id, kind, closes, norms, uploads: this.#uploads + 1 };
    ledger.openTasks = [...this.#otherOpenTasks(), open];
    ledger.order = budget.order;
    // Whether a device joins a round is seen, so there its pace counts uploads and not costs.
    const turns = kind === "training" ? 1 : (norms ** 2 - this.#inTask ** 2) / squaredBound;
    this.#turns.full = fullAfter(this.#offer, this.#turns.full, this.#now, turns);
    this.#turns.lastUpload = this.#now;
    this.#addToDay(isAllowed ? increase : 0);
    return integers.map((integer) => (isAllowed ? integer : 0));
  }

  #savedTurns(): number {
    return savedTurns(this.#offer, this.#turns.full, this.#now);
  }

  #otherOpenTasks() {
    const own = this.#offer.task.id;
    return this.#ledger.openTasks.filter(({ id, closes }) => closes > this.#now && id !== own);
  }

  #noteClosedTasks(): void {
    for (const { kind, closes } of this.#ledger.openTasks) {
      const turns = this.#ledger.turns[kind];
      if (closes <= this.#now) turns.closed = Math.max(turns.closed, closes);
    }
  }

  /**
   * Adds a charge to today's total, and merges the days that need not be told apart.
   *
   * Days would show when the reader clicked, even after `forget`. So only those of a renewing
   * budget's period stay separate.
   */
  #addToDay(renyi: number): void {
    const isNew = this.#uploads === 0;
    const isRound = this.#offer.task.kind === "training";
    const day = Math.floor(this.#now / DAY);
    const rounds = Number(isNew && isRound);
    const windows = Number(isNew && !isRound);
    const earlier = this.#ledger.days;
    const charge = { day, renyi, rounds, windows, uploads: 1 };
    const today = sumOf([...earlier.filter((total) => total.day === day), charge]);
    const days = [...earlier.filter((total) => total.day !== day), today];

    const mergeBefore = this.#policy.renewDays ? periodStart(this.#policy, this.#now) : Infinity;
    const past = days.filter((total) => !countsSince(total, mergeBefore));
    const present = days.filter((total) => countsSince(total, mergeBefore));
    this.#ledger.days = past.length ? [sumOf(past), ...present] : present;
  }
}
