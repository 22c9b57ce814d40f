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
LENGTH = 2 * SLOTS  # the surprises, and then the expected clicks
# An article has this many slots, which costs no noise, and tells it from others that share one.
COPIES = 3
CLIP = 1.0
# Under the pairwise loss, a score is this many times smaller than the log of a click's odds.
PAIRWISE_SHARPNESS = 2.0
MAX_PUBLISHED = 1000  # articles with a score
MAX_SCORE = 3.0
# All but a vanishing vector are clipped, so each device that has anything counts the same.
_GAIN = 1000
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def article_keys(ids: Sequence[str]) -> NDArray[np.uint64]:
    digests = b"".join(hashlib.sha256(id_.encode()).digest()[:8] for id_ in ids)
    return np.frombuffer(digests, "<u8")


def expected_clicks(logits: Floats, clicked: NDArray[np.bool_], impressions: Integers) -> Floats:
    """Share each impression's clicks out over its candidates, by the softmax of their logits."""
    highest = np.full(impressions.max(initial=0) + 1, -np.inf)
    with np.errstate(all="ignore"):
        np.maximum.at(highest, impressions, logits)
        odds = np.exp(logits - highest[impressions])
        clicks, totals = (np.bincount(impressions, each)[impressions] for each in (clicked, odds))
        return np.asarray(odds * clicks / totals)


class SparseVectors(NamedTuple):
    devices: Integers
    places: Integers
    values: Floats

    def total(self) -> Floats:
        return np.bincount(self.places, self.values, LENGTH).astype(np.float64)

    def dense(self, devices: int) -> NDArray[np.float32]:
        vectors = np.zeros((devices, LENGTH), np.float32)
        vectors[self.devices, self.places] = self.values
        return vectors


@dataclass(frozen=True)
class Window:
    start: int  # seconds since 1970

    @property
    def name(self) -> bytes:
        start = self.start.to_bytes(8, "little", signed=True)
        return hashlib.sha256(b"fednews v1 window" + start).digest()

    def slots(self, keys: NDArray[np.uint64]) -> tuple[Integers, Integers]:
        """Return articles' slots and signs, [COPIES, articles], by multiply-shift hashing."""
        mixed = keys * (np.frombuffer(self.name, "<u8", COPIES)[:, None] | np.uint64(1))
        top = (mixed >> np.uint64(63 - SLOT_BITS)).astype(np.int64)
        return top >> 1, 1 - 2 * (top & 1)

    def vectors(
        self,
        devices: Integers,
        keys: NDArray[np.uint64],
        clicked: NDArray[np.bool_],
        expected: Floats,
    ) -> SparseVectors:
        """Return each device's clipped vector. The arguments have a value for each candidate."""
        slots, signs = self.slots(keys)
        cells, merged = np.unique((devices * SLOTS + slots).ravel(), return_inverse=True)
        signed = (signs * (clicked - expected), signs * expected)
        halves = [_GAIN * np.bincount(merged, each.ravel()) for each in signed]
        owners, values = np.tile(cells // SLOTS, 2), np.concatenate(halves)
        factors = clip_factors(np.sqrt(np.bincount(owners, values**2)), CLIP)[owners]
        places = np.concatenate([cells % SLOTS, cells % SLOTS + SLOTS])
        return SparseVectors(owners, places, np.nan_to_num(values) * factors)


def turns_by(progress: float, turns: int, phase: float) -> int:
    """Return the turns that a device may have had, once this share of the horizon has passed.

    Devices that are always online need phases spread from 0 to 1, or all would come at once.
    """
    return min(turns, int(phase + turns * progress))


def phase_of(identity: bytes) -> float:
    return int.from_bytes(identity[:4], "little") / 2**32


def fading(age: Any, half_life: float) -> Any:
    """Return what a score is multiplied by, this many seconds after it stopped being fresh."""
    return 0.5 ** (np.maximum(age, 0) / half_life)
