/**
 * From noise to ε, by Rényi differential privacy at one order.
 *
 * The order depends on (ε, δ) alone, so it is fixed before the first charge, and a device may add
 * up costs that the server chose adaptively (Feldman and Zrnic, 2021).
 */

// Python's SDK sets this share of δ aside for cohorts. So does this one, to give the same figures.
const EXPOSURE_SHARE = 0.01;
// The Skellam bound is proven for whole orders only. These run from 2 to 100,000 in equal ratios.
const ORDERS = Array.from({ length: 1000 }, (_, step) => Math.round(2 * 50_000 ** (step / 999)));

/**
 * Bounds the Rényi divergence of an integer sum with Skellam noise of `variance` on each value.
 *
 * One reader moves the `length` values by at most `norm`. From Agarwal, Kairouz and Liu (2021).
 */
export function skellamRenyi(
  order: number,
  variance: number,
  norm: number,
  length: number,
): number {
  const squared = norm ** 2;
  const l1 = Math.min(squared, Math.sqrt(length) * norm);
  const gaussian = (order * squared) / (2 * variance);
  // The paper has two bounds on the cost of being discrete, and the smaller one holds.
  const atHighVariance = ((2 * order - 1) * squared + 6 * l1) / (4 * variance ** 2);
  const atLowVariance = (1.5 * l1) / variance;
  return gaussian + Math.min(atHighVariance, atLowVariance);
}

/** The (ε, δ) that covers everything one reader contributes. */
export class Budget {
  /** The Rényi order at which costs are added up. */
  readonly order: number;
  /** What a reader's costs at that order may add up to. */
  readonly renyiLimit: number;
  readonly #delta: number;

  /** Unless the order is fixed by earlier charges, it is the one that needs the least noise. */
  constructor(epsilon: number, delta: number, fixedOrder?: number) {
    this.#delta = delta - EXPOSURE_SHARE * delta;
    const room = (order: number) => (epsilon - this.#conversion(order)) / order;
    this.order =
      fixedOrder ?? ORDERS.reduce((best, order) => (room(order) > room(best) ? order : best));
    this.renyiLimit = epsilon - this.#conversion(this.order);
  }

  /** Returns the ε of costs that add up to `renyi`. */
  epsilonAfter(renyi: number): number {
    return renyi ? Math.max(0, renyi + this.#conversion(this.order)) : 0;
  }

  /** What is added to a Rényi cost to give ε (Canonne, Kamath and Steinke, 2020). */
  #conversion(order: number): number {
    return Math.log1p(-1 / order) - Math.log(this.#delta * order) / (order - 1);
  }
}
