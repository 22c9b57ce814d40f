"""The fully linear proof that every element of a vector is 0 or 1 (Boneh et al., 2019).

The vector is cut into chunks, and a gadget is called on each. With a random r for the call, it
adds up rʲ × bit × (bit − 1) over the chunk's bits, which is zero if they all are bits. Each input
of the gadget is a wire. The prover sends the polynomial of the gadget's outputs, and verifiers test
it against the wires' polynomials at one random point. That test is linear, so it runs on shares.

Polynomials are held as their values at roots of unity. The last axis of every array runs over
separate proofs, so that one call of numpy serves a whole batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.prio3 import field
from fednews.shared.prio3.field import Elements

_ONE = np.ones(1, np.uint64)


@dataclass(frozen=True)
class BitsProof:
    """The proof for vectors of `bits` elements, which the gadget takes `chunk` at a time."""

    bits: int
    chunk: int

    @classmethod
    def shortest(cls, bits: int) -> "BitsProof":
        """Return the proof whose chunks make it shortest. Of equals, it has the fewest calls."""
        most_calls = [2**power - 1 for power in range(1, bits.bit_length() + 1)]
        choices = [cls(bits, chunk=-(-bits // calls)) for calls in most_calls]
        return min(choices, key=lambda proof: proof.length)

    @property
    def calls(self) -> int:
        """How often the gadget is called. Each call takes one element of joint randomness."""
        return -(-self.bits // self.chunk)

    @property
    def wires(self) -> int:
        """The gadget's inputs: two for each bit of a chunk. Each has a seed, which hides it."""
        return 2 * self.chunk

    @property
    def points(self) -> int:
        """The values of a wire's polynomial: its seed and one for each call, to a power of two."""
        return 1 << self.calls.bit_length()

    @property
    def length(self) -> int:
        """The elements of one proof: the wires' seeds, and then the gadget's polynomial."""
        return self.wires + 2 * self.points - 1

    @property
    def verifier_length(self) -> int:
        """The elements of one verifier: the circuit's output, each wire's test and the gadget's."""
        return self.wires + 2

    def prove(self, bits: Elements, seeds: Elements, joint: Elements) -> Elements:
        """Return the proofs: [length, proofs].

        `bits` is [bits, proofs], `seeds` is [wires, proofs] and `joint` is [calls, proofs].
        """
        chunks = self._chunks(bits)
        wires = np.zeros((self.points, *seeds.shape), np.uint64)
        wires[0] = seeds
        wires[1 : self.calls + 1, 0::2] = self._weighted(chunks, joint).swapaxes(0, 1)
        wires[1 : self.calls + 1, 1::2] = field.subtract(chunks, _ONE).swapaxes(0, 1)

        # A product has twice the degree, and so needs the wires at twice as many points.
        coefficients = field.interpolate(wires)
        wires = field.evaluate(np.concatenate([coefficients, np.zeros_like(coefficients)]))
        gadget = field.total(field.multiply(wires[:, 0::2], wires[:, 1::2]), axis=1)
        return np.concatenate([seeds, gadget[:-1]])

    def query(self, bits: Elements, proof: Elements, joint: Elements, point: Elements) -> Elements:
        """Return one of two shares of the verifiers: [verifier_length, proofs].

        `bits` and `proof` are shares, and `point` is [proofs]. It must be safe to open.
        """
        seeds = proof[: self.wires]
        gadget = self._completed(proof[self.wires :])
        output = field.total(gadget[2 : 2 * self.calls + 1 : 2], axis=0)
        gadget_test = field.total(field.multiply(gadget, _lagrange(point, len(gadget))), axis=0)

        weights = _lagrange(point, self.points)
        of_calls = weights[1 : self.calls + 1]
        chunks = field.multiply(self._chunks(bits), of_calls)
        # Each of the two shares takes half of the 1 that is subtracted from every bit.
        half = field.multiply(field.total(of_calls, axis=0), field.inverse_of(2))
        from_calls = np.empty_like(seeds)
        from_calls[0::2] = field.total(self._weighted(chunks, joint), axis=1)
        from_calls[1::2] = field.subtract(field.total(chunks, axis=1), half)
        wire_tests = field.add(from_calls, field.multiply(seeds, weights[0]))
        return np.vstack([output, wire_tests, gadget_test])

    def is_safe_to_open(self, points: Elements) -> bool:
        """Return whether all points hide the wires. At a root of unity, a test would show one."""
        return not (points[:, None] == field.roots_of_unity(self.points)).any()

    def decide(self, verifiers: Elements) -> NDArray[np.bool_]:
        """Return whether each verifier, which is the sum of its two shares, accepts: [proofs]."""
        output = verifiers[0]
        wire_tests = verifiers[1:-1]
        gadget_test = verifiers[-1]
        gadget = field.total(field.multiply(wire_tests[0::2], wire_tests[1::2]), axis=0)
        return np.asarray((output == 0) & (gadget == gadget_test))

    def _chunks(self, bits: Elements) -> Elements:
        """Return the bits as [chunk, calls, proofs], with zeros to fill the last call."""
        padded = np.pad(bits, [(0, self.calls * self.chunk - self.bits), (0, 0)])
        return padded.reshape(self.calls, self.chunk, -1).swapaxes(0, 1)

    def _weighted(self, chunks: Elements, joint: Elements) -> Elements:
        """Multiply the j-th element of each call's chunk by the j-th power of the call's r."""
        return field.multiply(chunks, field.powers(joint, self.chunk))

    def _completed(self, gadget: Elements) -> Elements:
        """Add the value that a proof leaves out, which makes the highest coefficient zero."""
        roots = field.roots_of_unity(len(gadget) + 1)[1:, None]
        others = field.total(field.multiply(gadget, roots), axis=0)
        return np.vstack([gadget, field.subtract(np.zeros_like(others), others)])


def _lagrange(point: Elements, count: int) -> Elements:
    """Return the weights that turn values at `count` roots of unity into the value at a point."""
    return field.interpolate(np.vstack([np.ones_like(point), field.powers(point, count - 1)]))
