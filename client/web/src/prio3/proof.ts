/**
 * The prover's half of the fully linear proof that every element of a vector is 0 or 1.
 *
 * The vector is cut into chunks, and a gadget is called on each. With a random r for the call, it
 * adds up rʲ × bit × (bit − 1) over the chunk's bits. Each input of the gadget is a wire.
 */

import { add, Domain, multiply, subtract } from "./field.js";

/** Returns the number of bits that a positive integer takes. */
export function bitLength(value: number): number {
  return 32 - Math.clz32(value);
}

/** The proof for vectors of `bits` elements, which the gadget takes `chunk` at a time. */
export class BitsProof {
  /** How often the gadget is called. Each call takes one element of joint randomness. */
  readonly calls: number;
  /** The gadget's inputs: two for each bit of a chunk. Each has a seed, which hides it. */
  readonly wires: number;
  /** The elements of one proof: the wires' seeds, and then the gadget's polynomial. */
  readonly length: number;
  readonly #chunk: number;
  readonly #points: number; // of a wire's polynomial: its seed and each call, to a power of two

  constructor(bits: number, chunk: number) {
    this.#chunk = chunk;
    this.calls = Math.ceil(bits / chunk);
    this.wires = 2 * chunk;
    this.#points = 2 ** bitLength(this.calls);
    this.length = this.wires + 2 * this.#points - 1;
  }

  /** Returns the proof whose chunks make it shortest. Of equals, it has the fewest calls. */
  static shortest(bits: number): BitsProof {
    let best = new BitsProof(bits, bits);
    for (let power = 2; power <= bitLength(bits); power++) {
      const proof = new BitsProof(bits, Math.ceil(bits / (2 ** power - 1)));
      if (proof.length < best.length) best = proof;
    }
    return best;
  }

  /** Returns one proof, from a seed for each wire and the joint randomness of each call. */
  prove(bits: bigint[], seeds: bigint[], joint: bigint[]): bigint[] {
    const domain = new Domain(this.#points);
    const gadget = new Array<bigint>(2 * this.#points - 1).fill(0n);
    let weights = joint;
    for (let place = 0; place < this.#chunk; place++) {
      const column = joint.map((_, call) => bits[call * this.#chunk + place] ?? 0n);
      const weighted = column.map((bit, call) => multiply(bit, weights[call]));
      const lessOne = column.map((bit) => subtract(bit, 1n));
      // A product has twice the degree, and so needs the wires at twice as many points.
      const left = domain.doubled(this.#wire(seeds[2 * place], weighted));
      const right = domain.doubled(this.#wire(seeds[2 * place + 1], lessOne));
      for (let point = 0; point < gadget.length; point++) {
        gadget[point] = add(gadget[point], multiply(left[point], right[point]));
      }
      weights = weights.map((weight, call) => multiply(weight, joint[call]));
    }
    return [...seeds, ...gadget];
  }

  #wire(seed: bigint, inputs: bigint[]): bigint[] {
    const padding = new Array<bigint>(this.#points - 1 - inputs.length).fill(0n);
    return [seed, ...inputs, ...padding];
  }
}
