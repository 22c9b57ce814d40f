"""A cryptographic stream of random numbers: AES-256 in counter mode."""

import hashlib
import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import NDArray


def key_stream(key: bytes) -> CipherContext:
    """Return a cipher that turns zeros into this key's random bytes.

    Each key must serve one purpose only, because the counter always starts at zero.
    """
    return Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()


class Randomness:
    """A source of random numbers for noise, keyed by the operating system unless given a key."""

    def __init__(self, key: bytes | None = None) -> None:
        self._stream = key_stream(key or os.urandom(32))

    @classmethod
    def for_simulation(cls, seed: int | None, *use: object) -> "Randomness":
        """Return a stream that a seed repeats, and that is different for each `use`.

        Whoever knows the seed can remove the noise, so no real device takes one.
        """
        if seed is None:
            return cls()
        return cls(hashlib.sha256(repr((seed, *use)).encode()).digest())

    def bytes(self, count: int) -> bytes:
        """Draw the next `count` bytes of the stream."""
        return self._stream.update(bytes(count))

    def for_rows(self, rows: NDArray[np.int64], count: int) -> NDArray[np.uint16]:
        """Draw `count` numbers of 16 bits for each of these rows of a batch: [rows, count]."""
        return np.frombuffer(self.bytes(2 * len(rows) * count), "<u2").reshape(len(rows), count)

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Draw from the open interval (0, 1), with 52 random bits each."""
        bits = np.frombuffer(self.bytes(8 * count), "<u8") >> np.uint64(12)
        uniform: NDArray[np.float64] = (bits + 0.5) * 2.0**-52
        return uniform
