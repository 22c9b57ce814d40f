"""Checks of TLS files, so that a wrong one is named before anything starts."""

from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fednews.shared.errors import InputError
from fednews.shared.gateway import calls


def check_listener(
    address: str, certificate: Path | None, key: Path | None, behind_proxy: bool = False
) -> None:
    """Refuse a key that is not the chain's, and to listen beyond loopback if nothing ends TLS."""
    host, _ = calls.split_address(address)
    if bool(certificate) != bool(key):
        raise InputError("TLS needs both a certificate and a key")
    if not (certificate and key):
        if not (behind_proxy or calls.is_loopback(host)):
            raise InputError(
                f"{host} is not loopback, so it needs TLS: give a certificate and a key, or set "
                "behind_proxy if a proxy ends TLS"
            )
        return
    chain = certificate.read_bytes()
    secret = key.read_bytes()
    try:
        certified = x509.load_pem_x509_certificate(chain).public_key()
        own = load_pem_private_key(secret, password=None).public_key()
    except (ValueError, TypeError) as error:
        raise InputError(f"{certificate} and {key} must be PEM files, with no password") from error
    if certified != own:
        raise InputError(f"{key} is not the key of {certificate}")


def read_authority(path: Path) -> bytes:
    """Return the PEM certificates that a client is to trust in place of the usual roots."""
    try:
        content = path.read_bytes()
        x509.load_pem_x509_certificates(content)
    except OSError as error:
        raise InputError(f"cannot read the authority {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} holds no certificate in PEM format") from error
    return content
