"""Whatever arrives, a decoder gives a value or its own error."""

import zlib
from contextlib import suppress

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from fednews.shared.aggregation.aggregator import Aggregator
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Article, Bundle, encode_bundle
from fednews.shared.gateway.signals import Trends
from fednews.shared.vector_file import read_vectors
from fednews.simulations.article_files import read_article_file
from scenes import make_plan

EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3
)
MECHANISM = make_plan(4, 8, min_cohort=4, tolerated_dropouts=0.25).mechanisms[4]


def damaged(data, edits):
    for share, cut, piece in edits:
        data = data[: (at := int(share * len(data)))] + piece + data[at + cut :]
    return data


@settings(max_examples=200)
@given(st.integers(0, 3), st.booleans(), EDITS)
def test_a_damaged_message_costs_a_device_and_never_crashes_a_round(stage, is_request, edits):
    keys = [Ed25519PrivateKey.generate() for _ in range(4)]
    identities = {i: key.public_key().public_bytes_raw() for i, key in enumerate(keys)}
    server, devices = Aggregator(MECHANISM, identities, bytes(32)), {}
    for number in range(4):
        for member, request in list(server.requests.items()):
            is_hit = (member, number) == (0, stage)
            with suppress(RefusalError):
                request = damaged(request, edits) if is_hit and is_request else request
                if number:
                    reply = devices[member].answer(request)
                else:
                    invitation = Invitation.parse(request)
                    invitation.mechanism.cost(10)
                    upload = np.ones(min(invitation.mechanism.length, 10**6), np.int64)
                    if len(upload) != MECHANISM.length:
                        continue
                    devices[member], reply = DeviceRound.join(
                        invitation, upload, bytes(32), keys[member]
                    )
                server.receive(
                    member, damaged(reply, edits) if is_hit and not is_request else reply
                )
        if server.requests:
            server.advance()
    if server.result and (stage, is_request) != (2, False):  # nothing can check a masked vector
        assert server.result.total.tolist() == [server.result.devices] * 8


@settings(max_examples=200)
@given(st.sampled_from(["file", "headlines", "vectors", "trends"]), EDITS)
def test_a_damaged_public_file_is_read_or_refused(part, edits):
    file = encode_bundle([Article("a", "Rye"), Article("b", "Café")], ArticleVectors.empty(2, 4))
    bundle = pb.Bundle.FromString(file)
    with suppress(RefusalError):
        if part == "trends":
            Trends(
                damaged(pb.Trends(ids=["a"], scores=b"ab", half_life=9).SerializeToString(), edits)
            )
            return
        if part != "file":
            setattr(
                bundle, part, zlib.compress(damaged(zlib.decompress(getattr(bundle, part)), edits))
            )
        read = Bundle(damaged(file, edits) if part == "file" else bundle.SerializeToString(), 2, 4)
        assert isinstance(read.article(1).title, str)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,title,date\n1,"Rye, again",2024-03-04 15:30\n2,Rain,14/03/2024\n'),
        ("a.jsonl", '{"id": 1, "title": "Rye", "published": 1709557509}\n'),
        (
            "a.rss",
            "<rss><channel><item><guid>1</guid><title>Rye</title></item></channel></rss>",
        ),
        ("a.vec", "the 0.1 -2e-3\nof 0.5 7\n"),
    ],
)
@given(edits=EDITS)
def test_a_damaged_catalogue_or_vector_file_is_read_or_refused(tmp_path_factory, name, text, edits):
    (path := tmp_path_factory.mktemp("fuzz") / name).write_bytes(damaged(text.encode(), edits))
    with suppress(InputError):
        if name == "a.vec":
            assert np.isfinite(read_vectors(path.read_text("latin-1").splitlines(), name)[1]).all()
        else:
            assert all(article.id and article.title for article in read_article_file(path))


def test_a_feed_whose_id_has_no_text_is_refused(tmp_path):
    text = b"<rss><channel><item><guid>1</guid><title>Rye</title></item></channel></rss>"
    (path := tmp_path / "a.rss").write_bytes(damaged(text, [(0, 0, bytes(3)), (0.40625, 0, b"a<")]))
    with pytest.raises(InputError, match=r"a\.rss"):
        read_article_file(path)
