"""The helper's keys, and sealing a share so that only the helper can read it (HPKE, RFC 9180)."""

import hashlib
import re
import struct

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fednews.shared.errors import InputError, RefusalError
from fednews.shared.prio3.sum_vec import HELPER_SHARE_BYTES
from fednews.shared.uploads import uploads_pb2 as pb

KEY_BYTES = 32
SEALED_BYTES = KEY_BYTES + HELPER_SHARE_BYTES + 16  # a fresh public key, the share and a tag
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)


def parse_key(name: str, text: object) -> bytes:
    """Return the key that the argument `name` spells in hexadecimal."""
    if not (isinstance(text, str) and re.fullmatch("[0-9a-fA-F]{64}", text.strip())):
        raise InputError(f"{name} must be a key of 64 hexadecimal digits, not {text!r}")
    return bytes.fromhex(text.strip())


def leader_key(secret: str) -> bytes:
    """Return the public name of the leader that shows this secret to the helper."""
    return hashlib.sha256(b"fednews v1 leader" + secret.encode()).digest()


def signed_key(
    signing_key: Ed25519PrivateKey, secret: X25519PrivateKey, expires: int, helper_state: bytes
) -> pb.SealingKey:
    """Return the public half of a sealing key, as the helper vouches for it."""
    public_key = secret.public_key().public_bytes_raw()
    key = pb.SealingKey(public_key=public_key, expires=expires, helper_state=helper_state)
    key.signature = signing_key.sign(_signed(key))
    return key


def check_key(key: pb.SealingKey, signing_key: bytes, now: float) -> None:
    """Raise RefusalError unless the helper with this signing key vouches for `key` now."""
    try:
        Ed25519PublicKey.from_public_bytes(signing_key).verify(key.signature, _signed(key))
    except (InvalidSignature, ValueError):
        raise RefusalError("the sealing key is not signed by the helper that is pinned") from None
    if len(key.public_key) != KEY_BYTES:  # or bytes could move between the fields that are signed
        raise RefusalError("the sealing key is malformed")
    if key.expires <= now:
        raise RefusalError("the helper's sealing key has expired")


def binding(task_id: bytes, nonce: bytes, public_share: bytes) -> bytes:
    """Return what a sealed share is bound to: HPKE's `info`.

    A leader that could change the nonce or the public share could test guesses at the vector, by
    whether the helper accepts.
    """
    return b"fednews v1 share" + task_id + nonce + public_share


def seal(share: bytes, public_key: bytes, info: bytes) -> bytes:
    """Encrypt the helper's share."""
    try:
        return _SUITE.encrypt(share, X25519PublicKey.from_public_bytes(public_key), info=info)
    except ValueError as error:  # a point of small order
        raise RefusalError("the sealing key is not valid") from error


def unseal(sealed: bytes, secret: X25519PrivateKey, info: bytes) -> bytes | None:
    """Return the helper's share, or None unless it was sealed for this key and this `info`."""
    try:
        return _SUITE.decrypt(sealed, secret, info=info)
    except (InvalidTag, ValueError):
        return None


def _signed(key: pb.SealingKey) -> bytes:
    expires = struct.pack("<q", key.expires)
    return b"fednews v1 sealing key" + expires + key.public_key + key.helper_state
