"""What a device adds to a window's trending sum, and when it may.

For each article that it was lately shown, a device works out the clicks that its model expected.
It sends those, and how far the real clicks were from them. Articles are hashed to a fixed number
of slots, afresh in each window (a count sketch), so the vector's length is not the catalogue's.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.privacy.clipping import clip_factors

SLOT_BITS = 11
SLOTS = 2**SLOT_BITS
LENGTH = 2 * SLOTS  # real less expected clicks, and then the expected clicks
# An article has this many slots, which costs no noise, and tells it from others that share one.
COPIES = 3
CLIP = 1.0
# Under the pairwise loss, a score is this many times smaller than the log of a click's odds.
PAIRWISE_SHARPNESS = 2.0
MAX_PUBLISHED = 1000  # articles with a score
MAX_SCORE = 3.0
MAX_CANDIDATES = 250  # of one impression
# All but a vanishing vector are clipped, so each device that has anything counts the same.
_GAIN = 1000
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def article_keys(ids: Sequence[str]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each article's id, from which every window finds its slots."""
    digests = b"".join(hashlib.sha256(id_.encode()).digest()[:8] for id_ in ids)
    return np.frombuffer(digests, "<u8")


def expected_clicks(logits: Floats, clicked: NDArray[np.bool_], impressions: Integers) -> Floats:
    """Share each impression's clicks out over its candidates, by the softmax of their logits.

    The arguments and the result are all [candidates]. `impressions` numbers each one's impression.
    """
    highest = np.full(impressions.max(initial=0) + 1, -np.inf)
    with np.errstate(all="ignore"):
        np.maximum.at(highest, impressions, logits)
        odds = np.exp(logits - highest[impressions])
        clicks = np.bincount(impressions, weights=clicked)[impressions]
        totals = np.bincount(impressions, weights=odds)[impressions]
        return np.asarray(odds * clicks / totals)


class Reports(NamedTuple):
    """What devices have to report of articles in circulation. Each field is [candidates]."""

    devices: Integers  # whose candidate it was
    keys: NDArray[np.uint64]
    clicked: NDArray[np.bool_]
    expected: Floats  # clicks, by the device's model
    is_lone: NDArray[np.bool_]  # clicked with nothing else to choose. Only uploads carry these


class SparseVectors(NamedTuple):
    """Many devices' vectors, as a list of entries: whose it is, its place and its value."""

    devices: Integers
    places: Integers
    values: Floats

    def total(self) -> Floats:
        """Return the sum over all devices: [LENGTH]."""
        return np.bincount(self.places, weights=self.values, minlength=LENGTH).astype(np.float64)

    def dense(self, devices: int) -> NDArray[np.float32]:
        """Return each device's whole vector: [devices, LENGTH]."""
        vectors = np.zeros((devices, LENGTH), np.float32)
        vectors[self.devices, self.places] = self.values
        return vectors


@dataclass(frozen=True)
class Window:
    """One period of trending, which has a hash of its own from articles to slots."""

    start: int  # seconds since 1970

    @property
    def name(self) -> bytes:
        """The window's public hash. Devices join under it, and it seeds the slots."""
        start = self.start.to_bytes(8, "little", signed=True)
        return hashlib.sha256(b"fednews v1 window" + start).digest()

    def slots(self, keys: NDArray[np.uint64]) -> tuple[Integers, Integers]:
        """Return articles' slots and signs, [COPIES, articles], by multiply-shift hashing."""
        multipliers = np.frombuffer(self.name, "<u8", COPIES)[:, None] | np.uint64(1)  # odd
        top_bits = ((keys * multipliers) >> np.uint64(63 - SLOT_BITS)).astype(np.int64)
        slots = top_bits >> 1
        signs = 1 - 2 * (top_bits & 1)
        return slots, signs

    def vectors(self, reports: Reports) -> SparseVectors:
        """Return each device's clipped vector, for a cohort."""
        devices, keys, clicked, expected, _ = reports
        slots, signs = self.slots(keys)
        # A cell is one slot of one device. Candidates that fall in the same cell are added up.
        cells, cell_of = np.unique((devices * SLOTS + slots).ravel(), return_inverse=True)
        surprises = np.bincount(cell_of, weights=(signs * (clicked - expected)).ravel())
        expectations = np.bincount(cell_of, weights=(signs * expected).ravel())
        values = _GAIN * np.concatenate([surprises, expectations])
        owners = np.tile(cells // SLOTS, 2)
        norms = np.sqrt(np.bincount(owners, weights=values**2))
        factors = clip_factors(norms, CLIP)[owners]
        places = np.concatenate([cells % SLOTS, cells % SLOTS + SLOTS])
        return SparseVectors(owners, places, np.nan_to_num(values) * factors)


def phase_of(identity: bytes) -> float:
    """Return a device's phase, from 0 to under 1, which its public key fixes."""
    return int.from_bytes(identity[:4], "little") / 2**32


def fading(age: Any, half_life: float) -> Any:
    """Return what a score is multiplied by, this many seconds after it stopped being fresh."""
    return 0.5 ** (np.maximum(age, 0) / half_life)
