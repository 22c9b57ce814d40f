"""Field64, the integers modulo 2⁶⁴ − 2³² + 1, on whole arrays.

An element is a uint64 below the modulus. No operation branches on an element's value, because
shares are secret.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

MODULUS = 2**64 - 2**32 + 1
Elements = NDArray[np.uint64]

_MODULUS = np.uint64(MODULUS)
_HALF_BITS = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)  # this is also 2⁶⁴, modulo the modulus


def from_integers(integers: NDArray[np.int64]) -> Elements:
    """Return the elements that stand for these integers, which may be negative."""
    return integers.astype(np.uint64) - (integers < 0) * _LOW_HALF


def to_integers(elements: Elements) -> NDArray[np.int64]:
    """Return the integers nearest to zero that these elements stand for."""
    is_negative = elements > _MODULUS // np.uint64(2)
    return (elements + is_negative * _LOW_HALF).astype(np.int64)


def encode(elements: Elements) -> bytes:
    """Return the elements as little-endian bytes."""
    return elements.astype("<u8", copy=False).tobytes()


def decode(data: bytes, count: int) -> Elements:
    """Return the `count` elements that these bytes hold, or raise ValueError."""
    if len(data) != 8 * count:
        raise ValueError(f"it has {len(data):,} bytes of field elements, and not {8 * count:,}")
    elements = np.frombuffer(data, "<u8")
    if elements.max(initial=0) >= MODULUS:
        raise ValueError("it has a number that is not below the field's modulus")
    return elements


def add(left: Elements, right: Elements) -> Elements:
    """Return the sums of two arrays that broadcast."""
    return subtract(left, _MODULUS - right)


def subtract(left: Elements, right: Elements) -> Elements:
    """Return the differences of two arrays that broadcast."""
    return left - right - (left < right) * _LOW_HALF


def multiply(left: Elements, right: Elements) -> Elements:
    """Return the products of two arrays that broadcast."""
    left_low = left & _LOW_HALF
    left_high = left >> _HALF_BITS
    right_low = right & _LOW_HALF
    right_high = right >> _HALF_BITS
    # Schoolbook multiplication of the halves, in an order in which nothing overflows.
    middle = left_low * right_high + (left_low * right_low >> _HALF_BITS)
    other_middle = left_high * right_low + (middle & _LOW_HALF)
    high = left_high * right_high + (middle >> _HALF_BITS) + (other_middle >> _HALF_BITS)
    return _reduce(high, low=left * right)


def total(elements: Elements, axis: int) -> Elements:
    """Return the sums along an axis, which has fewer than 2³¹ elements."""
    lows = (elements & _LOW_HALF).sum(axis)
    highs = (elements >> _HALF_BITS).sum(axis) + (lows >> _HALF_BITS)
    return _reduce(highs >> _HALF_BITS, low=highs << _HALF_BITS | lows & _LOW_HALF)


def powers(bases: Elements, count: int) -> Elements:
    """Return each base to the powers 1 to `count`, along a new first axis."""
    result = np.empty((count, *bases.shape), np.uint64)
    result[0] = bases
    known = 1
    while known < count:
        more = min(known, count - known)
        result[known : known + more] = multiply(result[:more], result[known - 1])
        known += more
    return result


def inverse_of(integer: int) -> Elements:
    """Return the inverse of a public constant, as an array that broadcasts with any other."""
    return np.array([pow(integer, -1, MODULUS)], np.uint64)


@cache
def roots_of_unity(count: int) -> Elements:
    """Return the powers 0 to `count` − 1 of the principal root of that order, a power of two."""
    root = pow(7, (MODULUS - 1) // count, MODULUS)
    return np.array([pow(root, power, MODULUS) for power in range(count)], np.uint64)


def evaluate(coefficients: Elements) -> Elements:
    """Return polynomials' values at the roots of unity. Both lie along the first axis.

    This is the number-theoretic transform, by Cooley and Tukey's splitting into even and odd.
    """
    count = len(coefficients)
    # [points, polynomials]: at first, each coefficient is a constant polynomial of its own.
    values = coefficients.reshape(1, -1)
    while len(values) < count:
        even, odd = np.split(values, 2, axis=1)
        turned = multiply(odd, roots_of_unity(2 * len(values))[: len(values), None])
        values = np.concatenate([add(even, turned), subtract(even, turned)])
    return values.reshape(coefficients.shape)


def interpolate(values: Elements) -> Elements:
    """Undo `evaluate`."""
    count = len(values)
    backwards = -np.arange(count) % count
    return multiply(evaluate(values)[backwards], inverse_of(count))


def _reduce(high: Elements, low: Elements) -> Elements:
    """Return high × 2⁶⁴ + low in the field, in which 2⁶⁴ is 2³² − 1 and 2⁹⁶ is −1."""
    low = low - (low >= _MODULUS) * _MODULUS
    return add(subtract(low, high >> _HALF_BITS), (high & _LOW_HALF) * _LOW_HALF)
