/**
 * The client's half of Prio3SumVec: secret shares of a vector, with proofs that it is in range.
 *
 * It follows draft-irtf-cfrg-vdaf-20, for Field64, three proofs and two aggregators.
 */

import { join } from "../bytes.js";
import { encode, subtract } from "./field.js";
import { BitsProof, bitLength } from "./proof.js";
import { SEED_BYTES, Xof } from "./xof.js";

export const NONCE_BYTES = 16;
export const RANDOM_BYTES = 4 * SEED_BYTES;
const LEADER = 0;
const HELPER = 1;
const PROOFS = 3;
// The document's version, the class of VDAFs, and the private-use id of this variant.
const ALGORITHM = Uint8Array.of(18, 0, 255, 255, 255, 255);
const USAGE = {
  measurementShare: 1,
  proofShare: 2,
  jointRandomness: 3,
  proveRandomness: 4,
  jointSeed: 6,
  jointPart: 7,
};

/** What a device makes of one vector. */
export interface Shards {
  publicShare: Uint8Array;
  leaderShare: Uint8Array;
  helperShare: Uint8Array;
}

/** Shares of vectors of `length` integers from 0 to `largest`, for the application's `context`. */
export class Prio3SumVec {
  readonly #length: number;
  readonly #largest: number;
  readonly #context: Uint8Array;
  readonly #proof: BitsProof;

  /** If `chunk` is left out, it is the one that gives the shortest proof. */
  constructor(length: number, largest: number, context: Uint8Array, chunk?: number) {
    const bits = length * bitLength(largest);
    this.#length = length;
    this.#largest = largest;
    this.#context = context;
    this.#proof = chunk ? new BitsProof(bits, chunk) : BitsProof.shortest(bits);
  }

  /** Splits a vector. `nonce` and `random` must come from a cryptographic generator. */
  shard(vector: number[], nonce: Uint8Array, random: Uint8Array): Shards {
    const isInRange = vector.every((value) => value >= 0 && value <= this.#largest);
    if (vector.length !== this.#length || !isInRange) {
      throw new RangeError(`a vector must have ${this.#length} values from 0 to ${this.#largest}`);
    }
    const [helperSeed, helperBlind, leaderBlind, proveSeed] = [0, 1, 2, 3].map((place) =>
      random.subarray(place * SEED_BYTES, (place + 1) * SEED_BYTES),
    );
    const bits = vector.flatMap((value) => this.#encode(value));
    const ofBits = this.#xof(USAGE.measurementShare, helperSeed, Uint8Array.of(HELPER));
    const helperBits = ofBits.elements(bits.length);
    const leaderBits = difference(bits, helperBits);
    const publicShare = join(
      this.#part(LEADER, leaderBlind, leaderBits, nonce),
      this.#part(HELPER, helperBlind, helperBits, nonce),
    );

    const proofs = this.#proofs(bits, proveSeed, publicShare);
    const ofProofs = this.#xof(USAGE.proofShare, helperSeed, Uint8Array.of(PROOFS, HELPER));
    const leaderProofs = difference(proofs, ofProofs.elements(proofs.length));
    return {
      publicShare,
      leaderShare: join(encode(leaderBits), encode(leaderProofs), leaderBlind),
      helperShare: join(helperSeed, helperBlind),
    };
  }

  /** Returns a value's bits. They are worth powers of two, and the last what is left. */
  #encode(value: number): bigint[] {
    const lowerBits = bitLength(this.#largest) - 1;
    const mostOfLower = 2 ** lowerBits - 1;
    const needsLast = value > mostOfLower;
    const rest = needsLast ? value - (this.#largest - mostOfLower) : value;
    const lower = Array.from({ length: lowerBits }, (_, place) => BigInt((rest >> place) & 1));
    return [...lower, BigInt(needsLast)];
  }

  #proofs(bits: bigint[], proveSeed: Uint8Array, publicShare: Uint8Array): bigint[] {
    const proof = this.#proof;
    const jointSeed = this.#xof(USAGE.jointSeed, new Uint8Array(SEED_BYTES), publicShare).bytes();
    const joint = this.#xof(USAGE.jointRandomness, jointSeed, Uint8Array.of(PROOFS));
    const seeds = this.#xof(USAGE.proveRandomness, proveSeed, Uint8Array.of(PROOFS));
    const prove = () => proof.prove(bits, seeds.elements(proof.wires), joint.elements(proof.calls));
    return Array.from({ length: PROOFS }, prove).flat();
  }

  /** Returns an aggregator's part of the joint randomness, which commits to its share. */
  #part(aggregator: number, blind: Uint8Array, bits: bigint[], nonce: Uint8Array): Uint8Array {
    const binder = join(Uint8Array.of(aggregator), nonce, encode(bits));
    return this.#xof(USAGE.jointPart, blind, binder).bytes();
  }

  #xof(usage: number, seed: Uint8Array, binder: Uint8Array): Xof {
    return new Xof(seed, join(ALGORITHM, Uint8Array.of(0, usage), this.#context), binder);
  }
}

function difference(left: bigint[], right: bigint[]): bigint[] {
  return left.map((element, place) => subtract(element, right[place]));
}
