"""Random draws that belong to one reader, whoever shares their batch or their process.

They are why a seed gives the same result in one process and on any number of Flower nodes.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.shared.privacy.randomness import Randomness

_ODD_MULTIPLIER = -1_640_531_535  # 2^32 over the golden ratio, as a signed word


class RoundingDraws(Randomness):
    """Seeded draws for rounding a batch of uploads, with a stream for each row."""

    def __init__(self, key: bytes, names: NDArray[np.int64]) -> None:
        super().__init__(key)
        self._keys = [key + name.tobytes() for name in names]
        self._attempts = count()

    @classmethod
    def of(cls, seed: int | None, use: tuple[object, ...], names: NDArray[np.int64]) -> Randomness:
        """Return the draws for rows with these `names`. Without a seed, any will do."""
        if seed is None:
            return Randomness()
        return cls(Randomness.for_simulation(seed, *use).bytes(32), names)

    def for_rows(self, rows: NDArray[np.int64], count: int) -> NDArray[np.uint16]:
        """Draw for these rows, as if each were alone: [rows, count]."""
        attempt = next(self._attempts).to_bytes(4)
        streams = (hashlib.shake_128(self._keys[row] + attempt).digest(2 * count) for row in rows)
        return np.frombuffer(b"".join(streams), "<u2").reshape(len(rows), count)


class DropoutKeys:
    """A key for each pass of a reader through a model, under the seed that torch was last given."""

    def __init__(self, readers: int) -> None:
        self._seed = torch.initial_seed()
        self._passes = np.zeros(readers, np.int64)

    def next(self, readers: NDArray[np.int64]) -> Tensor:
        """Return the keys of these readers' next pass: [readers]."""
        if self._seed != torch.initial_seed():
            self._seed = torch.initial_seed()
            self._passes[:] = 0
        self._passes[readers] += 1
        keys = torch.tensor(self._seed % 2**31, dtype=torch.int32)
        for part in (readers, self._passes[readers]):
            keys = _scrambled(keys) + torch.from_numpy(part).int()
        return _scrambled(keys)


@contextmanager
def dropping_by_reader(layers: list[nn.Dropout], keys: Tensor) -> Iterator[None]:
    """Have dropout layers take their masks from `keys`. Their inputs' first axis is the reader.

    Whether a value is dropped follows from its reader's key and its place alone, so padding at the
    end of an axis changes nothing.
    """
    calls = count(1)

    def drop(layer: nn.Dropout, _: object, values: Tensor) -> Tensor:
        if len(values) != len(keys):
            raise TypeError("dropout was called on an input whose first axis is not readers")
        draws = _draws(keys.to(values.device) + next(calls), values.shape[1:])
        is_kept = draws >= round((layer.p - 0.5) * 2**32)
        return values * is_kept.to(values.dtype).mul_(1 / (1 - layer.p))

    hooks = [layer.eval().register_forward_hook(drop) for layer in layers]
    try:
        yield
    finally:
        for layer, hook in zip(layers, hooks, strict=True):
            hook.remove()
            layer.train()


def _draws(keys: Tensor, shape: torch.Size) -> Tensor:
    """Return a random signed word for each key and each place: [keys, *shape]."""
    for size in shape:
        places = _scrambled(torch.arange(1, size + 1, dtype=torch.int32, device=keys.device))
        keys = _scrambled(keys)[..., None] ^ places
    return keys.mul_(_ODD_MULTIPLIER)


def _scrambled(words: Tensor) -> Tensor:
    """Return a quick hash of each word. Nothing secret may depend on it."""
    for _ in range(2):
        words = (words ^ ((words >> 15) & 0x1FFFF)) * _ODD_MULTIPLIER
    return words ^ ((words >> 15) & 0x1FFFF)
