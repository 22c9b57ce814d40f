import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fednews.shared.prio3 import field
from fednews.shared.prio3.field import MODULUS
from fednews.shared.prio3.sum_vec import HELPER, LEADER, Prio3SumVec, Report
from fednews.shared.prio3.xof import Xof

KEY = bytes(range(32))
EDGES = [0, 1, 2**32 - 1, 2**32, 2**32 + 1, 2**63, MODULUS - 2**32, MODULUS - 2, MODULUS - 1]
elements = st.sampled_from(EDGES) | st.integers(0, MODULUS - 1)


@pytest.fixture
def published():
    if not os.environ.get("FEDNEWS_VDAF"):
        pytest.skip("FEDNEWS_VDAF names no folder with the specification's test vectors")
    return lambda name: json.loads(Path(os.environ["FEDNEWS_VDAF"], f"{name}.json").read_text())


def array(values):
    return np.array(values, np.uint64)


def sharded(prio3, vector, seed=0):
    draws = np.random.default_rng(seed)
    nonce = draws.bytes(16)
    return nonce, prio3.shard(np.array(vector), nonce, draws.bytes(128))


def outcome(prio3, nonce, shards):
    """The vector that two honest aggregators would add up, or None if they reject it."""
    [leader] = prio3.verify(LEADER, KEY, [Report(nonce, shards.public_share, shards.leader_share)])
    [helper] = prio3.verify(HELPER, KEY, [Report(nonce, shards.public_share, shards.helper_share)])
    if not (leader and helper):
        return None
    [message] = prio3.decide([leader.verifier_share], [helper.verifier_share])
    if message != helper.joint_seed:
        return None
    assert message == leader.joint_seed, "the helper would add a share that the leader rejects"
    return field.add(leader.output_share, helper.output_share).tolist()


def test_the_pseudorandom_function_gives_the_specifications_bytes(published):
    vector = published("XofTurboShake128")
    inputs = [bytes.fromhex(vector[name]) for name in ("seed", "dst", "binder")]
    assert Xof(*inputs).bytes().hex() == vector["derived_seed"]
    # That vector's field has 16 bytes to an element, and none of its draws is skipped.
    assert Xof(*inputs).bytes(16 * vector["length"]).hex() == vector["expanded_vec_field128"]


def test_every_message_equals_the_specifications(published):
    vector = published("Prio3SumVecWithMultiproof_0")
    context = bytes.fromhex(vector["ctx"])
    prio3 = Prio3SumVec(
        vector["length"], vector["max_measurement"], context, vector["chunk_length"]
    )
    expected = vector["reports"]
    reports = [], []
    for report in expected:
        nonce = bytes.fromhex(report["nonce"])
        shards = prio3.shard(np.array(report["measurement"]), nonce, bytes.fromhex(report["rand"]))
        assert [each.hex() for each in shards] == [report["public_share"], *report["input_shares"]]
        reports[LEADER].append(Report(nonce, shards.public_share, shards.leader_share))
        reports[HELPER].append(Report(nonce, shards.public_share, shards.helper_share))

    verifier_shares, totals = [], []
    for who in (LEADER, HELPER):
        halves = prio3.verify(who, bytes.fromhex(vector["verify_key"]), reports[who])
        for half, report in zip(halves, expected, strict=True):
            assert half.verifier_share.hex() == report["verifier_shares"][0][who]
            assert half.joint_seed.hex() == report["verifier_messages"][0]
            assert field.encode(half.output_share).hex() == report["out_shares"][who]
        verifier_shares.append([half.verifier_share for half in halves])
        totals.append(field.total(np.stack([half.output_share for half in halves]), 0))
    messages = [message.hex() for message in prio3.decide(*verifier_shares)]
    assert messages == [report["verifier_messages"][0] for report in expected]
    assert [field.encode(total).hex() for total in totals] == vector["agg_shares"]
    assert field.add(*totals).tolist() == vector["agg_result"]


@given(st.lists(elements, min_size=1, max_size=8))
def test_arithmetic_equals_that_of_pythons_integers(drawn):
    values = EDGES + drawn
    column, row = array(values)[:, None], array(values)
    for ours, exact in [
        (field.add, int.__add__),
        (field.subtract, int.__sub__),
        (field.multiply, int.__mul__),
    ]:
        expected = [[exact(a, b) % MODULUS for b in values] for a in values]
        assert ours(column, row).tolist() == expected
    assert field.total(np.tile(column, (99, 1)), 0).tolist() == [99 * sum(values) % MODULUS]
    assert field.powers(row, 7)[6].tolist() == [pow(value, 7, MODULUS) for value in values]


@given(st.lists(st.integers(-(2**62), 2**62), min_size=1))
def test_negative_integers_survive_the_field(integers):
    as_elements = field.from_integers(np.array(integers))
    assert as_elements.tolist() == [integer % MODULUS for integer in integers]
    assert field.to_integers(as_elements).tolist() == integers


def test_a_draw_above_the_modulus_is_skipped(monkeypatch):
    draws = [array([5, MODULUS, 6]).tobytes(), array([2**64 - 1]).tobytes(), array([7]).tobytes()]
    monkeypatch.setattr(Xof, "bytes", lambda *_: draws.pop(0))
    assert Xof(KEY, b"", b"").elements(3).tolist() == [5, 6, 7]


@given(st.integers(1, 300), st.data())
def test_any_vector_in_range_is_accepted_and_recovered(largest, data):
    vector = data.draw(st.lists(st.integers(0, largest), min_size=1, max_size=70))
    prio3 = Prio3SumVec(len(vector), largest, b"test")
    assert outcome(prio3, *sharded(prio3, vector)) == vector


@given(st.integers(0, 39), elements.filter(lambda element: element > 1))
def test_an_element_that_is_no_bit_is_rejected(place, element):
    prio3, bits = Prio3SumVec(10, 14, b"test"), np.ones(40, np.uint64)
    bits[place] = element
    assert outcome(prio3, bytes(16), prio3.shard_encoded(bits, bytes(16), bytes(128))) is None


@given(st.sampled_from(["public_share", "leader_share", "helper_share"]), st.data())
def test_a_changed_or_cut_share_is_rejected(name, data):
    prio3 = Prio3SumVec(10, 14, b"test")
    nonce, shards = sharded(prio3, [14] * 10)
    share = bytearray(getattr(shards, name))
    place = data.draw(st.integers(0, len(share) - 1))
    assert outcome(prio3, nonce, shards._replace(**{name: bytes(share[:place])})) is None
    share[place] ^= data.draw(st.integers(1, 255))
    assert outcome(prio3, nonce, shards._replace(**{name: bytes(share)})) is None


def test_a_device_cannot_make_only_one_aggregator_add_its_share(monkeypatch):
    """With every bit 1 the circuit is zero under any randomness, even if the two differ on it."""
    prio3, part = Prio3SumVec(10, 14, b"test"), Prio3SumVec._part
    for liar in (LEADER, HELPER):
        with monkeypatch.context() as patch:
            patch.setattr(
                Prio3SumVec,
                "_part",
                lambda self, who, *rest, liar=liar: (
                    bytes(32) if who == liar else part(self, who, *rest)
                ),
            )
            nonce, shards = sharded(prio3, [14] * 10)
        report = Report(nonce, shards.public_share, shards[1 + liar])
        assert prio3.verify(liar, KEY, [report]) == [None]


def test_a_bad_report_spoils_no_other_in_its_batch():
    prio3 = Prio3SumVec(226, 14, b"test")
    uploads = [sharded(prio3, [seed % 15] * 226, seed) for seed in range(50)]
    reports = [Report(nonce, each.public_share, each.leader_share) for nonce, each in uploads]
    alone = [prio3.verify(LEADER, KEY, [report])[0].verifier_share for report in reports]
    reports[7] = reports[7]._replace(input_share=b"\xff" * prio3.leader_share_bytes)
    alone[7] = None
    assert [each and each.verifier_share for each in prio3.verify(LEADER, KEY, reports)] == alone


def test_another_context_or_nonce_is_rejected():
    prio3 = Prio3SumVec(10, 14, b"one task")
    nonce, shards = sharded(prio3, range(10))
    assert outcome(prio3, nonce, shards) == list(range(10))
    assert outcome(Prio3SumVec(10, 14, b"another task"), nonce, shards) is None
    assert outcome(prio3, bytes(16), shards) is None
