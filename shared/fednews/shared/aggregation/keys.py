"""The protocol's cryptography, all of it from `cryptography`."""

import hashlib
import struct
from collections.abc import Iterable

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.shamir import SECRET_BYTES
from fednews.shared.errors import RefusalError
from fednews.shared.privacy.randomness import key_stream

SEALED_BYTES = 2 * SECRET_BYTES + 16  # two shares and a tag


def derive(secret: bytes, purpose: bytes) -> bytes:
    """Return a key of 32 bytes that is different for each purpose, by HKDF."""
    return HKDF(SHA256(), length=32, salt=None, info=b"fednews v1 " + purpose).derive(secret)


def public_key(secret: bytes) -> bytes:
    """Return the X25519 public key of a private one."""
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(own: X25519PrivateKey, theirs: bytes, purpose: bytes) -> bytes:
    """Return the key for this purpose that we share with the owner of the public key `theirs`."""
    try:
        return derive(own.exchange(X25519PublicKey.from_public_bytes(theirs)), purpose)
    except ValueError as error:  # the wrong length, or a point of small order
        raise RefusalError("a public key is not valid") from error


def sign(identity: Ed25519PrivateKey, terms: bytes, seat: int, keys: pb.Keys) -> None:
    """Set `keys.signature`, which binds the keys to the round's terms and to the seat."""
    keys.signature = identity.sign(_signed(terms, seat, keys))


def verify(peer: pb.Peer, terms: bytes) -> None:
    """Raise RefusalError unless the peer signed its keys for these terms and its seat."""
    keys = peer.keys
    if not len(keys.mask) == len(keys.seal) == len(keys.seed_hash) == 32:
        raise RefusalError(f"the keys of seat {peer.seat} have the wrong length")
    try:
        identity = Ed25519PublicKey.from_public_bytes(peer.identity)
        identity.verify(keys.signature, _signed(terms, peer.seat, keys))
    except (InvalidSignature, ValueError) as error:
        raise RefusalError(f"the keys of seat {peer.seat} have a bad signature") from error


def seed_hash(seed: bytes) -> bytes:
    """Return the public commitment by which the server knows that it rebuilt a seed rightly."""
    return hashlib.sha256(b"fednews v1 seed hash" + seed).digest()


def seal(key: bytes, sender: int, recipient: int, shares: bytes) -> bytes:
    """Encrypt shares into a letter from one seat to another, which the server cannot read."""
    return AESGCM(key).encrypt(_nonce(sender, recipient), shares, associated_data=None)


def unseal(key: bytes, sender: int, recipient: int, letter: bytes) -> bytes:
    """Return the shares, or nothing if the letter was not sealed by that sender for us."""
    try:
        return AESGCM(key).decrypt(_nonce(sender, recipient), letter, associated_data=None)
    except InvalidTag:
        return b""


def self_mask_key(seed: bytes, terms: bytes) -> bytes:
    """Return the key of the mask that a device adds alone."""
    return derive(seed, b"self" + terms)


def pair_mask_key(own: X25519PrivateKey, theirs: bytes, terms: bytes) -> bytes:
    """Return the key of the mask that one of two neighbours adds and the other subtracts."""
    return agree(own, theirs, b"pair" + terms)


def apply_masks(words: NDArray[np.uint32], masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add each key's stream to the words, or subtract it if its flag is false, modulo 2^32."""
    zeros = bytes(words.nbytes)
    buffer = bytearray(words.nbytes + 15)  # the cipher wants room for all but a byte of a block
    mask = np.frombuffer(buffer, "<u4", len(words))
    for key, add in masks:
        key_stream(key).update_into(zeros, buffer)
        if add:
            words += mask
        else:
            words -= mask


def _nonce(sender: int, recipient: int) -> bytes:
    """A pair's key seals one letter each way, so the two seats make a unique nonce."""
    return struct.pack("<III", sender, recipient, 0)


def _signed(terms: bytes, seat: int, keys: pb.Keys) -> bytes:
    """Return the bytes that a device's signature covers."""
    public = keys.mask + keys.seal + keys.seed_hash
    return b"fednews v1 keys" + terms + struct.pack("<I", seat) + public
