"""A device's vector for a trending task: its clicks, as a sum of articles' random codes.

An upload costs 24 bytes for each value, so the vector must be far shorter than the list of
articles. Each article has a code of random signs for each of three signals, afresh in each window.
Few articles get most of the clicks, and so the server can tell their codes apart in the sum.
"""

import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fednews.shared.protocol.trending import Reports, Window

CODE_LENGTH = 382
# The last two values count the devices that report clicks on lists, and those with lone clicks.
LENGTH = CODE_LENGTH + 2
COUNTER_NORM = 0.25
CODES_NORM = math.sqrt(1 - COUNTER_NORM**2)
# A click on a list gives the first two signals. A lone click, with no list, gives the third.
SURPRISE, EXPECTED, LONE_CLICKS = SIGNALS = range(3)
_BLOCKS = -(-CODE_LENGTH // 128)  # of AES, for one code


def codes(window: Window, keys: NDArray[np.uint64], signal: int) -> NDArray[np.float32]:
    """Return these articles' codes for a signal, each of norm 1: [articles, CODE_LENGTH].

    A code's signs are the stream of AES-CTR under the window's name, from a counter that starts
    with the article's key and the signal. ECB gives all articles' streams in one call.
    """
    counters = np.zeros((len(keys), _BLOCKS), [("key", "<u8"), ("signal", ">u4"), ("block", ">u4")])
    counters["key"] = keys[:, None]
    counters["signal"] = signal
    counters["block"] = np.arange(_BLOCKS)
    stream = Cipher(algorithms.AES256(window.name), modes.ECB()).encryptor()
    streams = np.frombuffer(stream.update(counters.tobytes()), np.uint8).reshape(-1, 16 * _BLOCKS)
    bits = np.unpackbits(streams, axis=1, count=CODE_LENGTH, bitorder="little")
    size = np.float32(CODE_LENGTH**-0.5)
    return np.asarray(size - 2 * size * bits, np.float32)


def vectors(window: Window, reports: Reports, devices: int) -> NDArray[np.float32]:
    """Return each device's vector: [devices, LENGTH]. Its norm is 1, or 0 with nothing to say."""
    on_list = ~reports.is_lone
    coded = np.zeros((devices, CODE_LENGTH), np.float32)
    for signal, chosen, weights in [
        (SURPRISE, on_list, reports.clicked - reports.expected),
        (EXPECTED, on_list, reports.expected),
        (LONE_CLICKS, reports.is_lone, reports.clicked),
    ]:
        keys, columns = np.unique(reports.keys[chosen], return_inverse=True)
        table = np.zeros((devices, len(keys)), np.float32)
        np.add.at(table, (reports.devices[chosen], columns), weights[chosen].astype(np.float32))
        coded += table @ codes(window, keys, signal)
    counters = np.zeros((devices, 2), np.float32)
    counters[reports.devices, reports.is_lone.astype(int)] = 1
    return np.hstack([_with_norm(coded, CODES_NORM), _with_norm(counters, COUNTER_NORM)])


def _with_norm(rows: NDArray[np.float32], norm: float) -> NDArray[np.float32]:
    """Scale each row to this norm, so that each device that has anything counts the same."""
    return np.asarray(rows * (norm / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-3)))
