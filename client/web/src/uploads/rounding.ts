/** From a device's vector to the few-level integers that it shares: clip, rotate and round. */

import { shake128 } from "@noble/hashes/sha3.js";
import { fromHex, join, randomBytes, viewOf } from "../bytes.js";
import { squaredNorm } from "../feed/vectors.js";
import type { Task } from "./task.js";

// The levels reach this many standard deviations of a rotated vector that is one clip long.
const RANGE_IN_CLIPS = 3;
// A vector whose integers are too long is shrunk by at least this factor.
const LEAST_SHRINKING = 0.98;

/** Returns the vector cut to the clip and rotated, in integer steps. If not finite, it is zeros. */
export function rotatedSteps(task: Task, vector: ArrayLike<number>): number[] {
  const { length, reach, clip } = task;
  const norm = Math.sqrt(squaredNorm(vector));
  if (!Number.isFinite(norm)) return new Array(length).fill(0);
  const scale = (reach * Math.sqrt(length)) / (RANGE_IN_CLIPS * Math.max(clip, norm));
  const signs = shake128(join("fednews v1 rotation", fromHex(task.id)), { dkLen: length });
  return hartley(Array.from(vector, (value, place) => (signs[place] & 1 ? -scale : scale) * value));
}

/**
 * Rounds each value up or down at random, to integers within the limit and the task's bound.
 *
 * A vector that comes out too long is shrunk and rounded again. Zeros stay zeros.
 */
export function rounded(task: Task, steps: number[], squaredLimit: number): number[] {
  const limit = Math.min(Math.max(squaredLimit, 0), task.squaredBound);
  let factor = 1;
  while (true) {
    const draws = viewOf(randomBytes(2 * steps.length));
    const integers = steps.map((value, place) => {
      const integer = Math.floor(factor * value + draws.getUint16(2 * place) / 2 ** 16);
      return Math.min(Math.max(integer, -task.reach), task.reach);
    });
    const square = squaredNorm(integers);
    if (square <= limit) return integers;
    factor *= Math.min(Math.sqrt(limit / square), LEAST_SHRINKING);
  }
}

/** The orthonormal Hartley transform. A vector has a few hundred values, so it needs no FFT. */
function hartley(values: number[]): number[] {
  const { length } = values;
  const kernel = values.map((_, place) => {
    const angle = (2 * Math.PI * place) / length;
    return (Math.cos(angle) + Math.sin(angle)) / Math.sqrt(length);
  });
  return values.map((_, frequency) =>
    values.reduce((sum, value, place) => sum + value * kernel[(place * frequency) % length], 0),
  );
}
