"""XofTurboShake128: the stream of pseudorandom bytes from which Prio3 draws seeds and elements."""

import numpy as np
from Crypto.Hash import TurboSHAKE128

from fednews.shared.prio3.field import MODULUS, Elements

SEED_BYTES = 32


class Xof:
    """The stream of one seed, for the use that `tag` names and the values in `binder`."""

    def __init__(self, seed: bytes, tag: bytes, binder: bytes) -> None:
        message = len(tag).to_bytes(2, "little") + tag + bytes([len(seed)]) + seed + binder
        self._stream = TurboSHAKE128.new(data=message, domain=1)

    def bytes(self, count: int = SEED_BYTES) -> bytes:
        """Read the next bytes; by default, a seed."""
        return self._stream.read(count)

    def elements(self, count: int) -> Elements:
        """Read the next field elements. A number that is too large for one is skipped."""
        drawn = np.frombuffer(self.bytes(8 * count), "<u8")
        kept = drawn[drawn < np.uint64(MODULUS)]
        if len(kept) == count:
            return kept
        return np.concatenate([kept, self.elements(count - len(kept))])
