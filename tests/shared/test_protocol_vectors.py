"""docs/protocol-vectors.json, against our code and against docs/protocol.md read word by word.

Run this file to write the vectors again.
"""

import hashlib
import hmac
import json
import math
import struct
import zlib
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from scipy.stats import hypergeom

from fednews.shared.aggregation import framing, shamir
from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.aggregation.masked_mechanism import MaskedMechanism
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.gateway import calls, gateway_pb2
from fednews.shared.gateway.bundle import Article, decode_bundle, encode_bundle
from fednews.shared.privacy.accounting import Budget
from fednews.shared.protocol.rounds import hash_weights

FILE = Path(__file__).parents[2] / "docs" / "protocol-vectors.json"
SMALL = MaskedMechanism(
    length=4,
    clip=0.5,
    sensitivity=1024,
    share_variance=0,
    cohort=4,
    min_survivors=3,
    colluders=0,
    local=False,
    neighbours=3,
    threshold=2,
)
LARGE = MaskedMechanism(
    length=226,
    clip=0.7,
    sensitivity=2**20,
    share_variance=70_000_000_000,
    cohort=1000,
    min_survivors=800,
    colluders=100,
    local=False,
    neighbours=58,
    threshold=29,
)
VECTOR, WEIGHTS, ROUND_ID = [0.6, -0.8, 0.0, 0.05], [0.25, -1.5], bytes(range(16))


def secret(seat, purpose):
    return bytes(range(start := 32 * seat + 8 * purpose, start + 32))


def transcript(patch):
    """Four devices with fixed secrets, through the real code. The last drops out."""
    mask, seal, seed, identity = ([secret(seat, i) for seat in range(4)] for i in range(4))
    upload = SMALL.privatise(np.array(VECTOR), None)
    patch.setattr(shamir, "_uniform", lambda count: np.arange(1, count + 1, dtype="<u2"))
    devices, replies, peers = [], [], []
    for seat in range(4):
        patch.setattr(shamir, "new_secret", iter([mask[seat], seed[seat]]).__next__)
        patch.setattr("os.urandom", lambda _, seat=seat: seal[seat])
        key = Ed25519PrivateKey.from_private_bytes(identity[seat])
        device, reply = DeviceRound.join(
            Invitation(ROUND_ID, SMALL, seat), upload, hash_weights(np.array(WEIGHTS)), key
        )
        public = key.public_key().public_bytes_raw()
        peers.append(pb.Peer(seat=seat, identity=public, keys=pb.Reply.FromString(reply).keys))
        devices.append(device)
        replies.append(reply)

    def request(**stage):
        return pb.Request(version=1, round_id=ROUND_ID, **stage).SerializeToString()

    neighbours = [
        request(neighbours=pb.Neighbours(joined=4, peers=[p for p in peers if p.seat != s]))
        for s in range(4)
    ]
    shares = [device.answer(message) for device, message in zip(devices, neighbours, strict=True)]
    letters = {
        seat: letter.content
        for seat in (1, 2, 3)
        for letter in pb.Reply.FromString(shares[seat]).shares.letters
        if letter.seat == 0
    }
    inbox, survivors = request(inbox=framing.pack_letters(letters)), request(survivors=b"\x07")
    challenge = bytes(range(100, 132))
    own = Ed25519PrivateKey.from_private_bytes(identity[0])
    return {
        "mechanism": asdict(SMALL),
        "round_id": ROUND_ID.hex(),
        "weights": WEIGHTS,
        "vector": VECTOR,
        "integers": upload.tolist(),
        "terms": framing.round_terms(ROUND_ID, SMALL, hash_weights(np.array(WEIGHTS))).hex(),
        "secrets": [
            {
                "mask": mask[s].hex(),
                "seal": seal[s].hex(),
                "seed": seed[s].hex(),
                "identity": identity[s].hex(),
            }
            for s in range(4)
        ],
        "shamir_coefficients": list(range(1, 17)),
        "challenge": challenge.hex(),
        "join_signature": own.sign(calls.signed_challenge(challenge)).hex(),
        "seat_0": {
            "keys_reply": replies[0].hex(),
            "neighbours_request": neighbours[0].hex(),
            "shares_reply": shares[0].hex(),
            "inbox_request": inbox.hex(),
            "masked_reply": devices[0].answer(inbox).hex(),
            "survivors_request": survivors.hex(),
            "reveal_reply": devices[0].answer(survivors).hex(),
        },
    }


def ledger():
    budget = Budget(2, 1e-6)
    renyi, exposure = LARGE.cost(budget.order)
    figures = {"renyi": renyi, "exposure": exposure, "epsilon_after": budget.epsilon_after(renyi)}
    return {"epsilon": 2, "delta": 1e-6, "order": budget.order, **figures}


def test_the_code_gives_the_vectors(monkeypatch):
    vectors = json.loads(FILE.read_text())
    assert ledger() == pytest.approx(vectors["ledger"], rel=1e-9)
    bundle = vectors["bundle"]
    headlines, held = decode_bundle(bytes.fromhex(bundle["file"]), 2, 3)
    assert (headlines.titles, held.codes.tolist()) == (bundle["titles"], bundle["codes"])
    with monkeypatch.context() as patch:
        assert transcript(patch) == vectors["round"]


def test_the_page_gives_the_round():
    given = json.loads(FILE.read_text())["round"]
    secrets = [{name: bytes.fromhex(v) for name, v in each.items()} for each in given["secrets"]]
    own, m = secrets[0], given["mechanism"]
    replies = {
        n: pb.Reply.FromString(bytes.fromhex(v)) for n, v in given["seat_0"].items() if "reply" in n
    }

    def sha(data):
        return hashlib.sha256(data).digest()

    def derive(key, purpose):
        extracted = hmac.digest(bytes(32), key, "sha256")
        return hmac.digest(extracted, b"fednews v1 " + purpose + terms + b"\x01", "sha256")

    def agreed(kind, seat):
        ours, theirs = (X25519PrivateKey.from_private_bytes(secrets[s][kind]) for s in (0, seat))
        return ours.exchange(theirs.public_key())

    def stream(key):
        block = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(bytes(16))
        return np.array(struct.unpack("<4I", block))

    def share(value, point):
        words = zip(struct.unpack("<16H", value), given["shamir_coefficients"], strict=True)
        return struct.pack("<16H", *((word + slope * point) % 65521 for word, slope in words))

    fields = struct.pack("<IdIQ5I?", *m.values())
    terms = sha(
        bytes.fromhex(given["round_id"]) + fields + sha(struct.pack("<2f", *given["weights"]))
    )
    identity, sent = (
        Ed25519PrivateKey.from_private_bytes(own["identity"]),
        replies["keys_reply"].keys,
    )
    assert (
        identity.sign(b"fednews v1 join" + bytes.fromhex(given["challenge"])).hex()
        == given["join_signature"]
    )
    assert sent.seed_hash == sha(b"fednews v1 seed hash" + own["seed"])
    assert sent.signature == identity.sign(
        b"fednews v1 keys" + terms + bytes(4) + sent.mask + sent.seal + sent.seed_hash
    )

    points = {3: 1, 1: 2, 2: 3}  # seat 0's neighbours, from the left
    for letter in replies["shares_reply"].shares.letters:
        cipher, point = AESGCM(derive(agreed("seal", letter.seat), b"seal")), points[letter.seat]
        opened = cipher.decrypt(struct.pack("<III", 0, letter.seat, 0), letter.content, None)
        assert opened == share(own["mask"], point) + share(own["seed"], point)

    scale = 0.999 * (m["sensitivity"] - math.sqrt(m["length"])) / m["clip"]
    integers = [
        round(x * min(1, m["clip"] / math.hypot(*given["vector"])) * scale) for x in given["vector"]
    ]
    masks = stream(derive(own["seed"], b"self")) + sum(
        stream(derive(agreed("mask", s), b"pair")) for s in (1, 2, 3)
    )
    assert replies["masked_reply"].masked == struct.pack("<4I", *((integers + masks) % 2**32))
    revealed = [letter.content for letter in replies["reveal_reply"].reveal.letters]
    assert revealed == [
        share(secrets[s][kind], point)
        for s, kind, point in [(1, "seed", 1), (2, "seed", 3), (3, "mask", 2)]
    ]


def test_the_page_gives_the_cost_and_the_bundle():
    vectors = json.loads(FILE.read_text())
    given, (d, _, delta2, v, n, m, c, k, t, _) = (
        vectors["ledger"],
        vectors["ledger_mechanism"].values(),
    )
    order, variance, l1 = given["order"], (m - c) * v, min(delta2**2, math.sqrt(d) * delta2)
    discrete = min(((2 * order - 1) * delta2**2 + 6 * l1) / (4 * variance**2), 1.5 * l1 / variance)
    renyi = order * delta2**2 / (2 * variance) + discrete
    exposure = n * (hypergeom.sf(t - 1, n - 1, c, k) + hypergeom.pmf(k // 2, n, n - m + c, k // 2))
    epsilon = renyi + math.log(1 - 1 / order) - math.log(0.99e-6 * order) / (order - 1)
    assert [given[name] for name in ("renyi", "exposure", "epsilon_after")] == pytest.approx(
        [renyi, exposure, epsilon], rel=1e-6, abs=0
    )

    bundle = vectors["bundle"]
    packed = zlib.decompress(gateway_pb2.Bundle.FromString(bytes.fromhex(bundle["file"])).vectors)
    columns = np.transpose(bundle["codes"]).ravel().tolist()
    assert (
        list(struct.unpack("<6b4e2i", packed))
        == columns + bundle["steps"] + bundle["appeal"] + bundle["categories"]
    )


if __name__ == "__main__":
    arrays = {
        "codes": [[1, -2, 3], [127, 0, -127]],
        "steps": [0.25, 0.0078125],
        "appeal": [0, -0.5],
        "categories": [0, 70],
    }
    stories = [
        Article(id_, title, published=datetime(2024, 3, 4, tzinfo=UTC))
        for id_, title in [("a", "Rye"), ("b", "Crème")]
    ]
    file = encode_bundle(
        stories, ArticleVectors(np.int8(arrays["codes"]), *map(np.array, list(arrays.values())[1:]))
    )
    bundle = {
        "file": file.hex(),
        "name": calls.file_name(file).hex(),
        "titles": ["Rye", "Crème"],
        **arrays,
    }
    with pytest.MonkeyPatch.context() as patch:
        vectors = {
            "round": transcript(patch),
            "ledger_mechanism": asdict(LARGE),
            "ledger": ledger(),
            "bundle": bundle,
        }
    FILE.write_text(json.dumps(vectors, indent=1) + "\n")
