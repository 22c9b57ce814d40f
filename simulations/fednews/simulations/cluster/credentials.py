"""A folder for each machine of a cluster: certificates, keys and addresses."""

import ipaddress
import re
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_folder, require_vacant

FORMAT = 1
VALID = timedelta(days=825)
LOOPBACK = "127.0.0.1"


def create(folder: Path, nodes: int, host: str, port: int, control_port: int) -> None:
    """Write `folder`/server and `folder`/node-N. The authority's key is not kept."""
    require_vacant(folder)
    if port == control_port or not all(0 < each < 2**16 for each in (port, control_port)):
        raise InputError("the two ports must differ, and be from 1 to 65535")
    authority_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    authority = _certificate(authority_key, signer=authority_key, hosts=[])
    certificate = _certificate(server_key, signer=authority_key, hosts=[host, LOOPBACK])
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with atomic_folder(folder) as draft:
        draft.chmod(0o700)
        server = _machine_folder(draft / "server", authority, port=port, control_port=control_port)
        (server / "server.pem").write_bytes(certificate)
        _write_key(server / "server.key", server_key, PrivateFormat.PKCS8)
        for index in range(nodes):
            key = ec.generate_private_key(ec.SECP384R1())
            name = f"node-{index}"
            node = _machine_folder(
                draft / name, authority, server=address, partition=index, nodes=nodes
            )
            _write_key(node / "node.key", key, PrivateFormat.OpenSSH)
            public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
            (server / f"{name}.pub").write_bytes(public)


def read_settings(folder: Path, kind: str) -> dict[str, Any]:
    """Return the addresses in a machine's folder. `kind` is "server" or "node"."""
    if not (folder / f"{kind}.key").is_file():
        raise InputError(f"{folder} is not a {kind} folder from `fednews cluster init`")
    try:
        settings = tomllib.loads((folder / "cluster.toml").read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{folder / 'cluster.toml'} is not valid TOML: {error}") from error
    if settings.get("format") != FORMAT:
        raise InputError(f"{folder} has format {settings.get('format')}; upgrade fednews")
    return settings


def _machine_folder(folder: Path, authority: bytes, **settings: object) -> Path:
    """Make and return a machine's folder, with its settings and the authority's certificate."""
    folder.mkdir(0o700)
    (folder / "authority.pem").write_bytes(authority)
    (folder / "cluster.toml").write_text(tomli_w.dumps({"format": FORMAT, **settings}), "utf-8")
    return folder


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> None:
    path.touch(0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))


def _certificate(
    key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey, hosts: list[str]
) -> bytes:
    """Certify a server for these hosts or, with none, the authority itself."""
    authority = x509.Name.from_rfc4514_string("CN=fednews CA")
    server = x509.Name.from_rfc4514_string("CN=fednews server")
    now = datetime.now(UTC)
    is_authority = not hosts
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = (
        x509.CertificateBuilder()
        .issuer_name(authority)
        .subject_name(authority if is_authority else server)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + VALID)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(key_id, critical=False)
        .add_extension(signer_id, critical=False)
    )
    if hosts:
        names = x509.SubjectAlternativeName(map(_name, hosts))
        builder = builder.add_extension(names, critical=False)
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        builder = builder.add_extension(purpose, critical=False)
    return builder.sign(signer, SHA256()).public_bytes(Encoding.PEM)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9.-]+", host):
            raise InputError(
                f"the host {host!r} must be a name or an address, with no port"
            ) from None
        return x509.DNSName(host)
