"""Tokens that an app's back end signs for its accounts, with a key that the server has too.

A token is `v1.EXPIRES.DEVICES.ACCOUNT.SIGNATURE`. The signature is the HMAC-SHA256 of all that is
before its dot, in hexadecimal digits. The key is used as the text that it is printed as.
"""

import hmac
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass

from fednews.shared.configuration.arguments import positive_number, whole_number
from fednews.shared.errors import InputError, RefusalError

OPEN_TOKEN = "open"  # what the apps of a site with open enrolment give
PREFIX = "v1."
MAX_DEVICES = 100
MAX_ACCOUNT_LENGTH = 200
MAX_LIFETIME = 366 * 86_400
_FORMAT = re.compile(
    rf"(?P<signed>v1\.(?P<expires>[0-9]{{1,16}})\.(?P<devices>[0-9]{{1,9}})"
    rf"\.(?P<account>.{{1,{MAX_ACCOUNT_LENGTH}}}))\.(?P<signature>[0-9a-fA-F]{{64}})",
    re.DOTALL,
)


@dataclass(frozen=True)
class Grant:
    """What a signed token allows: that one account has this many devices."""

    account: str
    devices: int
    expires: int  # in seconds since 1970


def sign_token(key: str, account: str, devices: int = 1, lifetime: float = 86_400) -> str:
    """Return a token with which a device of this account can enrol, for `lifetime` seconds.

    `key` is what `fednews token-key` prints. However many tokens the account is given, the server
    enrols no more than `devices` for it.
    """
    if not (isinstance(key, str) and re.fullmatch("[0-9a-f]{64}", key.strip())):
        raise InputError("key must be the 64 hexadecimal digits that `fednews token-key` prints")
    if not (isinstance(account, str) and 0 < len(account) <= MAX_ACCOUNT_LENGTH):
        raise InputError(f"account must be text, of 1 to {MAX_ACCOUNT_LENGTH} characters")
    devices = whole_number("devices", devices, 1, MAX_DEVICES)
    expires = int(time.time() + positive_number("lifetime", lifetime, MAX_LIFETIME))
    signed = f"{PREFIX}{expires}.{devices}.{account}"
    return f"{signed}.{_signature(key.strip(), signed)}"


def read_token(token: str, keys: Iterable[str]) -> Grant:
    """Return what a token grants, if one of these keys signed it. It may have expired."""
    parts = _FORMAT.fullmatch(token)
    if not parts:
        raise RefusalError("a signed token must be v1.EXPIRES.DEVICES.ACCOUNT.SIGNATURE")
    signature = parts["signature"].lower()
    if not any(hmac.compare_digest(_signature(key, parts["signed"]), signature) for key in keys):
        raise RefusalError("the token is not signed with a key that this server accepts")
    grant = Grant(parts["account"], devices=int(parts["devices"]), expires=int(parts["expires"]))
    if not 1 <= grant.devices <= MAX_DEVICES:
        raise RefusalError(f"a token may allow from 1 to {MAX_DEVICES} devices")
    # A day is allowed for the signer's clock. A time in milliseconds would never expire.
    if grant.expires > time.time() + MAX_LIFETIME + 86_400:
        raise RefusalError("a token must expire within a year; its expiry is in seconds since 1970")
    return grant


def _signature(key: str, signed: str) -> str:
    return hmac.digest(key.encode(), signed.encode(), "sha256").hex()
