/**
 * Field64, the integers modulo 2⁶⁴ − 2³² + 1, and its polynomials.
 *
 * BigInt's time depends on its values. That shows nothing here, since an upload leaves at a time
 * that was fixed before its proof began.
 */

import { viewOf } from "../bytes.js";

export const MODULUS = 2n ** 64n - 2n ** 32n + 1n;
const GENERATOR = 7n;

/** Returns the sum of two elements. */
export function add(left: bigint, right: bigint): bigint {
  const sum = left + right;
  return sum >= MODULUS ? sum - MODULUS : sum;
}

/** Returns the difference of two elements. */
export function subtract(left: bigint, right: bigint): bigint {
  return left >= right ? left - right : left + MODULUS - right;
}

/** Returns the product of two elements. */
export function multiply(left: bigint, right: bigint): bigint {
  return (left * right) % MODULUS;
}

/** Returns the elements as little-endian bytes. */
export function encode(elements: bigint[]): Uint8Array {
  const bytes = new Uint8Array(8 * elements.length);
  const view = viewOf(bytes);
  for (const [place, element] of elements.entries()) view.setBigUint64(8 * place, element, true);
  return bytes;
}

/** The n-th roots of unity, at which a polynomial of degree under n is held. n is a power of 2. */
export class Domain {
  readonly #roots: bigint[];
  readonly #shifts: bigint[]; // the powers of the 2n-th root, each divided by n

  constructor(size: number) {
    const root = power(GENERATOR, (MODULUS - 1n) / BigInt(2 * size));
    const inverseOfSize = power(BigInt(size), MODULUS - 2n);
    const powers = Array.from({ length: size }, (_, place) => power(root, BigInt(place)));
    this.#roots = powers.map((each) => multiply(each, each));
    this.#shifts = powers.map((each) => multiply(each, inverseOfSize));
  }

  /** From a polynomial's values at the n-th roots, returns its values at the 2n-th roots. */
  doubled(values: bigint[]): bigint[] {
    const size = values.length;
    // Read backwards and divided by n, the transform of the values gives the coefficients.
    const transformed = this.#transform(values);
    const shifted = this.#shifts.map((shift, place) =>
      multiply(shift, transformed[(size - place) % size]),
    );
    const between = this.#transform(shifted);
    return values.flatMap((value, place) => [value, between[place]]);
  }

  /** The number-theoretic transform, by Cooley and Tukey's splitting into even and odd. */
  #transform(coefficients: bigint[], first = 0, stride = 1): bigint[] {
    const size = coefficients.length / stride;
    if (size === 1) return [coefficients[first]];
    const even = this.#transform(coefficients, first, 2 * stride);
    const odd = this.#transform(coefficients, first + stride, 2 * stride);
    const values = new Array<bigint>(size);
    for (let place = 0; place < size / 2; place++) {
      const turned = place ? multiply(odd[place], this.#roots[place * stride]) : odd[0];
      values[place] = add(even[place], turned);
      values[place + size / 2] = subtract(even[place], turned);
    }
    return values;
  }
}

function power(base: bigint, exponent: bigint): bigint {
  let result = 1n;
  for (const bit of exponent.toString(2)) {
    result = multiply(result, result);
    if (bit === "1") result = multiply(result, base);
  }
  return result;
}
