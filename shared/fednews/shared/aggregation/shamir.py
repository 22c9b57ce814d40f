"""Shamir's secret sharing, on 16 elements of the field of 65521 at once.

Secrets are drawn as field elements, so they and their shares are 32 bytes with no padding. Sums of
up to MAX_NEIGHBOURS products stay below 2^53, so products of float matrices are exact.
"""

import os
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

PRIME = 65521
SECRET_BYTES = 32
_WORDS = SECRET_BYTES // 2


def _tables() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the powers of 17, which generates the field, and their logarithms."""
    low = np.array([pow(17, i, PRIME) for i in range(256)])
    high = np.array([pow(17, 256 * i, PRIME) for i in range(256)])
    powers = (np.outer(high, low) % PRIME).ravel()[: PRIME - 1]
    logs = np.zeros(PRIME, np.int64)
    logs[powers] = np.arange(PRIME - 1)
    return powers, logs


_POWERS, _LOGS = _tables()


def new_secret() -> bytes:
    """Draw a random secret that `split` can share."""
    return _uniform(_WORDS).tobytes()


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    """Return shares at the points 1 to `count`. Fewer than `threshold` of them say nothing."""
    words = np.concatenate([np.frombuffer(secret, "<u2"), _uniform(_WORDS * (threshold - 1))])
    coefficients = words.reshape(threshold, _WORDS)  # the secret is the constant term
    values = _vandermonde(count, threshold) @ coefficients
    shares = (values.astype(np.int64) % PRIME).astype("<u2")
    return [share.tobytes() for share in shares]


def combine(shares: dict[int, bytes]) -> bytes:
    """Return the secret behind shares, given by their points: their polynomial's value at zero."""
    points = np.fromiter(shares, np.int64)
    # Lagrange's weights, as sums of logarithms. The table's log of 0 is 0, which skips j = i.
    log_numerators = _LOGS[points].sum() - _LOGS[points]
    log_denominators = _LOGS[(points - points[:, None]) % PRIME].sum(1)
    weights = _POWERS[(log_numerators - log_denominators) % (PRIME - 1)]
    values = np.frombuffer(b"".join(shares.values()), "<u2").reshape(-1, _WORDS)
    secret = weights @ values % PRIME
    return bytes(secret.astype("<u2").tobytes())


@lru_cache(maxsize=4)
def _vandermonde(count: int, threshold: int) -> NDArray[np.float64]:
    """Return the powers of the points 1 to `count`: [count, threshold]."""
    exponents = np.outer(_LOGS[1 : count + 1], np.arange(threshold)) % (PRIME - 1)
    return _POWERS[exponents].astype(np.float64)


def _uniform(count: int) -> NDArray[np.uint16]:
    """Draw elements of the field, by rejecting words that are too large."""
    while True:
        words = np.frombuffer(os.urandom(2 * (count + count // 100 + 8)), "<u2")
        kept = words[words < PRIME]
        if len(kept) >= count:
            return kept[:count]
