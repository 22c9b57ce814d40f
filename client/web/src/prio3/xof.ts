/** XofTurboShake128: the stream of pseudorandom bytes from which Prio3 draws seeds and elements. */

import { turboshake128 } from "@noble/hashes/sha3-addons.js";
import { join, viewOf } from "../bytes.js";
import { MODULUS } from "./field.js";

export const SEED_BYTES = 32;

/** The stream of one seed, for the use that `tag` names and the values in `binder`. */
export class Xof {
  readonly #stream = turboshake128.create({ D: 1 });

  constructor(seed: Uint8Array, tag: Uint8Array, binder: Uint8Array) {
    const tagLength = Uint8Array.of(tag.length & 255, tag.length >> 8);
    this.#stream.update(join(tagLength, tag, Uint8Array.of(seed.length), seed, binder));
  }

  /** Reads the next bytes; by default, a seed. */
  bytes(count = SEED_BYTES): Uint8Array {
    return this.#stream.xof(count);
  }

  /** Reads the next field elements. A number that is too large for one is skipped. */
  elements(count: number): bigint[] {
    const elements: bigint[] = [];
    while (elements.length < count) {
      const drawn = viewOf(this.bytes(8 * (count - elements.length)));
      for (let offset = 0; offset < drawn.byteLength; offset += 8) {
        const number = drawn.getBigUint64(offset, true);
        if (number < MODULUS) elements.push(number);
      }
    }
    return elements;
  }
}
