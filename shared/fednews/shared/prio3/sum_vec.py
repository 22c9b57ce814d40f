"""Prio3SumVec's steps: a device shards a vector, and two aggregators verify and add up shares.

Guarantee: one aggregator learns nothing about a vector, whatever it does, if the other verifies
each nonce once. If both are honest, they accept only vectors whose values are all in range (Davis,
Patton, Rosulek and Schoppmann, 2023). Messages are the specification's bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.prio3 import field
from fednews.shared.prio3.field import Elements
from fednews.shared.prio3.proof import BitsProof
from fednews.shared.prio3.xof import SEED_BYTES, Xof

LEADER = 0
HELPER = 1
# With a field this small, the specification demands at least three.
PROOFS = 3
NONCE_BYTES = 16
RANDOM_BYTES = 4 * SEED_BYTES
PUBLIC_SHARE_BYTES = 2 * SEED_BYTES
HELPER_SHARE_BYTES = 2 * SEED_BYTES
# The document's version, the class of VDAFs, and the private-use id of this variant's test vectors.
_ALGORITHM = bytes([18, 0]) + (0xFFFFFFFF).to_bytes(4)
# Reports are verified in groups of about this many elements, which stay in the processor's cache.
_ELEMENTS_AT_A_TIME = 60_000


class _Usage(IntEnum):
    MEASUREMENT_SHARE = 1
    PROOF_SHARE = 2
    JOINT_RANDOMNESS = 3
    PROVE_RANDOMNESS = 4
    QUERY_RANDOMNESS = 5
    JOINT_SEED = 6
    JOINT_PART = 7


class Shards(NamedTuple):
    """What a device makes of one vector."""

    public_share: bytes
    leader_share: bytes
    helper_share: bytes


class Report(NamedTuple):
    """What one aggregator has of one device's vector."""

    nonce: bytes
    public_share: bytes
    input_share: bytes


class Verification(NamedTuple):
    """One aggregator's half of the work on a report."""

    verifier_share: bytes  # for the other aggregator
    joint_seed: bytes  # the verifier message must equal it
    output_share: Elements  # to be added up, if the report is accepted


class _Expanded(NamedTuple):
    """A report's shares and randomness, as field elements."""

    bits: Elements
    proofs: Elements
    joint: Elements
    points: Elements
    part: bytes
    joint_seed: bytes


@dataclass(frozen=True)
class Prio3SumVec:
    """Sums of vectors of `length` integers from 0 to `largest`, for the application's `context`."""

    length: int
    largest: int
    context: bytes
    chunk: int | None = None  # if unset, the one that gives the shortest proof

    @cached_property
    def proof(self) -> BitsProof:
        """The proof that a vector's encoding has only bits."""
        bits = self.length * self.largest.bit_length()
        return BitsProof(bits, self.chunk) if self.chunk else BitsProof.shortest(bits)

    @property
    def leader_share_bytes(self) -> int:
        """The size of the leader's input share."""
        return 8 * (self.proof.bits + PROOFS * self.proof.length) + SEED_BYTES

    @property
    def verifier_share_bytes(self) -> int:
        """The size of either aggregator's verifier share."""
        return 8 * PROOFS * self.proof.verifier_length + SEED_BYTES

    def shard(self, vector: NDArray[np.int64], nonce: bytes, random: bytes) -> Shards:
        """Split a vector. `nonce` and `random` must come from a cryptographic generator."""
        if vector.shape != (self.length,) or vector.min() < 0 or vector.max() > self.largest:
            raise ValueError(f"a vector must have {self.length} values from 0 to {self.largest}")
        return self.shard_encoded(self._encode(vector), nonce, random)

    def shard_encoded(self, bits: Elements, nonce: bytes, random: bytes) -> Shards:
        """Split a vector's encoding. Its proofs will fail unless it has only bits."""
        if len(nonce) != NONCE_BYTES or len(random) != RANDOM_BYTES:
            raise ValueError("the nonce or the randomness has the wrong length")
        helper_seed, helper_blind, leader_blind, prove_seed = (
            random[start : start + SEED_BYTES] for start in range(0, RANDOM_BYTES, SEED_BYTES)
        )
        helper_bits, helper_proofs = self._helper_shares(helper_seed)
        leader_bits = field.subtract(bits, helper_bits)
        public_share = self._part(LEADER, leader_blind, leader_bits, nonce)
        public_share += self._part(HELPER, helper_blind, helper_bits, nonce)

        stream = self._xof(_Usage.PROVE_RANDOMNESS, prove_seed, bytes([PROOFS]))
        seeds = stream.elements(PROOFS * self.proof.wires)
        joint = self._joint_randomness(self._joint_seed(public_share))
        proofs = self.proof.prove(
            bits=bits[:, None].repeat(PROOFS, axis=1),
            seeds=_by_proof([seeds]),
            joint=_by_proof([joint]),
        )
        leader_proofs = field.subtract(proofs.T.ravel(), helper_proofs)
        return Shards(
            public_share=public_share,
            leader_share=field.encode(leader_bits) + field.encode(leader_proofs) + leader_blind,
            helper_share=helper_seed + helper_blind,
        )

    def verify(
        self, aggregator: int, verify_key: bytes, reports: Sequence[Report]
    ) -> list[Verification | None]:
        """Do one aggregator's half of the work on each report. A malformed one gives None."""
        results: list[Verification | None] = []
        at_a_time = max(1, _ELEMENTS_AT_A_TIME // (PROOFS * self.proof.bits))
        for start in range(0, len(reports), at_a_time):
            group = reports[start : start + at_a_time]
            expanded = [self._expand(aggregator, verify_key, report) for report in group]
            verified = iter(self._query([each for each in expanded if each]))
            results += [next(verified) if each else None for each in expanded]
        return results

    def decide(self, leader: Sequence[bytes], helper: Sequence[bytes]) -> list[bytes | None]:
        """Return each report's verifier message from its two shares, or None if it fails."""
        length = PROOFS * self.proof.verifier_length
        # What is malformed keeps these ones, and fails, since the circuit's output must be zero.
        verifiers = np.ones((len(leader), length), np.uint64)
        for row, shares in enumerate(zip(leader, helper, strict=True)):
            try:
                halves = [field.decode(share[:-SEED_BYTES], length) for share in shares]
            except ValueError:
                continue
            verifiers[row] = field.add(*halves)
        by_proof = verifiers.reshape(-1, self.proof.verifier_length).T
        is_valid = self.proof.decide(by_proof).reshape(-1, PROOFS)
        return [
            self._joint_seed(first[-SEED_BYTES:] + second[-SEED_BYTES:]) if valid.all() else None
            for first, second, valid in zip(leader, helper, is_valid, strict=True)
        ]

    def _expand(self, aggregator: int, verify_key: bytes, report: Report) -> _Expanded | None:
        try:
            bits, proofs = self._own_shares(aggregator, report.input_share[:-SEED_BYTES])
        except ValueError:
            return None
        if len(report.nonce) != NONCE_BYTES or len(report.public_share) != PUBLIC_SHARE_BYTES:
            return None
        blind = report.input_share[-SEED_BYTES:]
        part = self._part(aggregator, blind, bits, report.nonce)
        # The specification puts this part in place of the device's, and rejects a wrong one last.
        # By then the other aggregator could have added its share. So it is rejected here.
        claimed = report.public_share[aggregator * SEED_BYTES :][:SEED_BYTES]
        if part != claimed:
            return None
        stream = self._xof(_Usage.QUERY_RANDOMNESS, verify_key, bytes([PROOFS]) + report.nonce)
        points = stream.elements(PROOFS)
        if not self.proof.is_safe_to_open(points):
            return None
        joint_seed = self._joint_seed(report.public_share)
        return _Expanded(bits, proofs, self._joint_randomness(joint_seed), points, part, joint_seed)

    def _query(self, reports: Sequence[_Expanded]) -> list[Verification]:
        if not reports:
            return []
        bits = np.stack([report.bits for report in reports])
        verifiers = self.proof.query(
            bits=bits.T.repeat(PROOFS, axis=1),
            proof=_by_proof([report.proofs for report in reports]),
            joint=_by_proof([report.joint for report in reports]),
            point=np.concatenate([report.points for report in reports]),
        )
        by_report = verifiers.T.reshape(len(reports), -1)
        weighted = field.multiply(bits.reshape(len(reports), self.length, -1), self._weights)
        outputs = field.total(weighted, axis=2)
        return [
            Verification(field.encode(verifier) + report.part, report.joint_seed, output)
            for report, verifier, output in zip(reports, by_report, outputs, strict=True)
        ]

    def _own_shares(self, aggregator: int, data: bytes) -> tuple[Elements, Elements]:
        """Return an aggregator's share of the bits and of the proofs, or raise ValueError."""
        if aggregator == LEADER:
            elements = field.decode(data, self.proof.bits + PROOFS * self.proof.length)
            return elements[: self.proof.bits], elements[self.proof.bits :]
        if len(data) != SEED_BYTES:
            raise ValueError("the helper's share is not a seed")
        return self._helper_shares(data)

    def _helper_shares(self, seed: bytes) -> tuple[Elements, Elements]:
        bits = self._xof(_Usage.MEASUREMENT_SHARE, seed, bytes([HELPER]))
        proofs = self._xof(_Usage.PROOF_SHARE, seed, bytes([PROOFS, HELPER]))
        return bits.elements(self.proof.bits), proofs.elements(PROOFS * self.proof.length)

    @cached_property
    def _weights(self) -> Elements:
        """What each bit of a value is worth: powers of two, and what is left up to the largest."""
        lower = [2**place for place in range(self.largest.bit_length() - 1)]
        return np.array([*lower, self.largest - sum(lower)], np.uint64)

    def _encode(self, vector: NDArray[np.int64]) -> Elements:
        last_weight = int(self._weights[-1])
        needs_last = vector > self.largest - last_weight
        rest = vector - needs_last * last_weight
        lower = rest[:, None] >> np.arange(len(self._weights) - 1) & 1
        return np.column_stack([lower, needs_last]).astype(np.uint64).ravel()

    def _part(self, aggregator: int, blind: bytes, bits: Elements, nonce: bytes) -> bytes:
        """Return an aggregator's part of the joint randomness, which commits to its share."""
        binder = bytes([aggregator]) + nonce + field.encode(bits)
        return self._xof(_Usage.JOINT_PART, blind, binder).bytes()

    def _joint_seed(self, parts: bytes) -> bytes:
        return self._xof(_Usage.JOINT_SEED, bytes(SEED_BYTES), parts).bytes()

    def _joint_randomness(self, seed: bytes) -> Elements:
        stream = self._xof(_Usage.JOINT_RANDOMNESS, seed, bytes([PROOFS]))
        return stream.elements(PROOFS * self.proof.calls)

    def _xof(self, usage: _Usage, seed: bytes, binder: bytes) -> Xof:
        return Xof(seed, _ALGORITHM + usage.to_bytes(2) + self.context, binder)


def _by_proof(reports: Sequence[Elements]) -> Elements:
    """Turn each report's elements, one proof after another, into a column for each proof."""
    return np.ascontiguousarray(np.stack(reports).reshape(PROOFS * len(reports), -1).T)
