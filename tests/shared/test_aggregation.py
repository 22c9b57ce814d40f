"""The protocol, between real state machines."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cohort import WEIGHTS_HASH, LiveCohort
from fednews.shared.aggregation import framing, keys, shamir
from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.aggregation.graph import MaskingGraph, exposure_chance
from fednews.shared.errors import RefusalError
from scenes import make_plan


def cohort_of(size=20, length=8, leaves=None, seed=0, **changes):
    [mechanism] = make_plan(size, length, min_cohort=2).mechanisms.values()
    uploads = np.random.default_rng(seed).integers(
        -(2**31) // size + 1, 2**31 // size, (size, length)
    )
    return LiveCohort(replace(mechanism, **changes), uploads, leaves)


def assert_exact(cohort, missing=()):
    survivors = [device for device in range(len(cohort.uploads)) if device not in missing]
    assert cohort.server.result.devices == len(survivors)
    assert np.array_equal(cohort.server.result.total, cohort.uploads[survivors].sum(0))


def edited(kind, data, edit):
    message = kind.FromString(data)
    edit(message)
    return message.SerializeToString()


def flip(data):
    return bytes([data[0] ^ 1]) + data[1:]


@given(size=st.integers(2, 40), seed=st.integers(0, 999))
def test_the_sum_is_the_survivors_whoever_leaves_at_any_stage(size, seed):
    rng = np.random.default_rng(seed)
    leaves = {int(d): int(rng.integers(4)) for d in rng.permutation(size)[: size // 5]}
    cohort = cohort_of(size, leaves=leaves, seed=seed).run()
    assert_exact(cohort, [device for device, stage in leaves.items() if stage < 3])


@pytest.mark.parametrize("stages", [[0], [1], [2], [3], [0, 1, 2, 3]])
def test_the_sum_is_exact_on_a_sparse_graph_with_the_most_dropouts(stages):
    leaves = dict(zip(range(24), itertools.cycle(stages)))
    cohort = cohort_of(120, leaves=leaves).run()
    assert make_plan(120).mechanisms[120].neighbours < 60
    assert_exact(cohort, [device for device, stage in leaves.items() if stage < 3])


@pytest.mark.parametrize("stage", range(4))
def test_one_dropout_too_many_abandons_the_round_with_nothing_unmasked(stage):
    # With all pairs, where the dropouts sit cannot matter.
    cohort = cohort_of(leaves=dict.fromkeys(range(5), stage), neighbours=19, threshold=15).run()
    assert cohort.server.result is None
    assert cohort.stage == stage + 1  # so before the last stage, no share was asked for


@given(st.integers(1, 30), st.integers(0, 30), st.randoms())
def test_any_threshold_of_shares_rebuilds_a_secret_and_fewer_do_not(threshold, spare, random):
    secret = shamir.new_secret()
    shares = random.sample(
        list(enumerate(shamir.split(secret, threshold + spare, threshold), 1)), threshold
    )
    assert shamir.combine(dict(shares)) == secret
    assert threshold == 1 or shamir.combine(dict(shares[1:])) != secret
    # Lagrange's formula in plain integers, on the first word.
    total = sum(
        int.from_bytes(share[:2], "little")
        * math.prod(x * pow(x - point, -1, shamir.PRIME) for x, _ in shares if x != point)
        for point, share in shares
    )
    assert total % shamir.PRIME == int.from_bytes(secret[:2], "little")


def test_sharing_is_exact_at_the_most_neighbours():
    secret = shamir.new_secret()
    assert shamir.combine(dict(enumerate(shamir.split(secret, 1024, 1024), 1))) == secret


@pytest.mark.parametrize("size", [50, 1000, 10_000])
def test_the_graphs_chance_of_failing_is_counted_into_delta(size):
    plan = make_plan(size)
    mechanism = plan.mechanisms[size]
    k, threshold, colluders = mechanism.neighbours, mechanism.threshold, size // 10
    surrounded = stats.hypergeom.sf(threshold - 1, size - 1, colluders, k)
    gap = stats.hypergeom.pmf(k // 2, size, size // 5 + colluders, k // 2)
    renyi, exposure = mechanism.cost(order := plan.budget.order)
    assert exposure == pytest.approx(size * (surrounded + gap), rel=1e-6, abs=0)
    assert size * stats.hypergeom.cdf(threshold - 1, size - 1, size - size // 5 - 1, k) <= 1e-6
    assert k < 8 * math.log2(size)
    # Canonne, Kamath and Steinke's δ for the reported ε, with the exposures, is within the budget.
    delta = (
        math.exp((order - 1) * (8 * renyi - plan.epsilon)) * (1 - 1 / order) ** order / (order - 1)
    )
    assert delta + 8 * exposure <= 1e-6


def test_the_exposure_bound_covers_what_happens_on_random_seats():
    graph, rng, exposed = MaskingGraph(40, 8, 4), np.random.default_rng(0), 0
    for _ in range(2000):
        seats = rng.permutation(40).tolist()
        colluders, honest = set(seats[:4]), set(seats[10:])
        reached, frontier = set(), {seats[-1]}
        while frontier:
            reached |= frontier
            frontier = {
                other for seat in frontier for other in graph.around(seat)
            } & honest - reached
        surrounded = any(len(colluders & set(graph.around(seat))) >= 4 for seat in honest)
        exposed += surrounded or reached != honest
    assert 0 < exposed / 2000 <= exposure_chance(graph, min_survivors=34, colluders=4) < 0.2


def test_the_sum_cannot_wrap_but_with_a_tiny_chance():
    for epsilon, method in itertools.product([0.1, 2, 100], ["private", "local"]):
        mechanism = make_plan(10_000, epsilon=epsilon, method=method).mechanisms[10_000]
        room = 2**31 - mechanism.cohort * mechanism.sensitivity
        deviation = math.sqrt(mechanism.cohort * mechanism.share_variance)
        assert 2 * mechanism.length * stats.norm.sf(room / deviation) < 2**-40


def test_the_stated_traffic_is_what_is_sent():
    cohort = cohort_of(100, length=223).run()
    assert set(cohort.bytes.values()) == {framing.round_bytes(make_plan(100, 223).mechanisms[100])}


def test_the_server_cannot_open_one_upload_with_all_that_it_was_sent():
    cohort = cohort_of(length=4000).run(until=2)
    seat = cohort.server._seats[0]
    masked = cohort.replies()
    cohort.deliver(masked)
    cohort.run()
    seed = cohort.server._rebuild(seat, keys.seed_hash, cohort.server._peers[seat].keys.seed_hash)
    words = np.frombuffer(pb.Reply.FromString(masked[0]).masked, "<u4").copy()
    keys.apply_masks(words, [(keys.self_mask_key(seed, cohort.server._terms), False)])
    pairwise = words - cohort.uploads[0].astype("<u4")
    assert stats.chisquare(np.bincount(pairwise.view(np.uint8), minlength=256)).pvalue > 1e-6


def test_a_late_vector_stays_hidden_though_its_pairwise_masks_are_rebuilt():
    cohort = cohort_of(length=4000).run(until=2)
    masked = cohort.replies()
    late, server = masked.pop(0), cohort.server
    cohort.deliver(masked)
    with pytest.raises(RefusalError, match="no longer"):
        server.receive(0, late)
    assert_exact(cohort.run(), missing=[0])
    seat = server._seats[0]
    assert server._rebuild(seat, keys.seed_hash, server._peers[seat].keys.seed_hash) is None
    secret = server._rebuild(seat, keys.public_key, server._peers[seat].keys.mask)
    words = np.frombuffer(pb.Reply.FromString(late).masked, "<u4").copy()
    keys.apply_masks(
        words,
        [(key, not add) for key, add in server._masks_left({seat: secret}, server._answered[2])],
    )
    assert (words != cohort.uploads[0].astype("<u4")).mean() > 0.99


def test_keys_are_fresh_even_for_the_same_invitation():
    cohort = cohort_of()
    invitation = Invitation.parse(cohort.server.requests[0])
    replies = [
        DeviceRound.join(invitation, cohort.uploads[0], WEIGHTS_HASH, cohort.keys[0])[1]
        for _ in range(2)
    ]
    sent = [pb.Reply.FromString(reply).keys for reply in replies]
    assert len({key for each in sent for key in (each.mask, each.seal, each.seed_hash)}) == 6


def first_peer(request):
    return request.neighbours.peers[0]


def set_survivors(request, keep):
    request.survivors = framing.pack_seats(keep, 20)


@pytest.mark.parametrize(
    ("stage", "edit", "reason"),
    [
        (0, lambda r, _: setattr(r.invite, "seat", 20), "outside the cohort"),
        (0, lambda r, _: setattr(r.invite.mechanism, "min_survivors", 21), "do not add up"),
        (0, lambda r, _: setattr(r.invite.mechanism, "threshold", 0), "out of range"),
        (0, lambda r, _: setattr(r.invite.mechanism, "clip", math.nan), "out of range"),
        (0, lambda r, _: setattr(r.invite.mechanism, "sensitivity", 2**31), "overflow"),
        (1, lambda r, _: setattr(r, "version", 2), "version 2"),
        (1, lambda r, _: setattr(r, "round_id", bytes(16)), "another round"),
        (1, lambda r, _: setattr(r.neighbours, "joined", 15), "minimum is 16"),
        (1, lambda r, _: r.neighbours.peers.__delitem__(slice(3, None)), "only 3 neighbours"),
        (1, lambda r, _: r.neighbours.peers.append(first_peer(r)), "listed twice"),
        (1, lambda r, seat: setattr(first_peer(r), "seat", seat), "no neighbour"),
        (1, lambda r, _: setattr(first_peer(r).keys, "mask", bytes(range(32))), "bad signature"),
        (1, lambda r, _: setattr(first_peer(r).keys, "signature", bytes(64)), "bad signature"),
        (2, lambda r, _: r.inbox.letters.__delitem__(slice(3, None)), "only 3 neighbours"),
        (2, lambda r, _: r.inbox.letters.append(r.inbox.letters[0]), "a seat twice"),
        (
            3,
            lambda r, seat: set_survivors(r, [(seat + i) % 20 for i in range(15)]),
            "minimum is 16",
        ),
        (3, lambda r, seat: set_survivors(r, set(range(20)) - {seat}), "not among the survivors"),
        (3, lambda r, _: setattr(r, "survivors", b"\xff" * 9), "wrong length"),
        (3, lambda r, _: setattr(r, "survivors", bytes(10**6)), "the limit is"),
    ],
)
def test_a_device_refuses_and_is_unharmed(stage, edit, reason):
    cohort = cohort_of().run(until=stage)
    seat = cohort.server._seats[0]
    request = edited(pb.Request, cohort.server.requests[0], lambda message: edit(message, seat))
    with pytest.raises(RefusalError, match=reason):
        cohort.answer(0, request)
    assert_exact(cohort.run())


@pytest.mark.parametrize("difference", ["noise", "model"])
def test_a_device_that_was_told_other_terms_than_its_neighbours_refuses(difference):
    cohort = cohort_of()
    invitation = Invitation.parse(cohort.server.requests[0])
    if difference == "noise":
        invitation = replace(invitation, mechanism=replace(invitation.mechanism, share_variance=0))
    weights_hash = WEIGHTS_HASH if difference == "noise" else flip(WEIGHTS_HASH)
    singled_out, _ = DeviceRound.join(invitation, cohort.uploads[0], weights_hash, cohort.keys[0])
    with pytest.raises(RefusalError, match="bad signature"):
        singled_out.answer(cohort.run(until=1).server.requests[0])


def test_a_device_answers_each_request_once_and_in_order():
    cohort, seen = cohort_of(), []
    while cohort.server.requests:
        seen.append(cohort.server.requests[0])
        cohort.deliver(cohort.replies())
        cohort.devices[0] = DeviceRound.resume(cohort.devices[0].suspend())
        early = edited(pb.Request, seen[0], lambda request: set_survivors(request, range(20)))
        for request in [*seen, early] if cohort.stage != 3 else seen:
            with pytest.raises(RefusalError, match="out of order"):
                cohort.answer(0, request)
    assert_exact(cohort)


def test_a_device_never_gives_both_shares_of_a_neighbour():
    cohort = cohort_of().run(until=3)
    request, victim = cohort.server.requests[0], (cohort.server._seats[0] + 1) % 20
    letters = pb.Reply.FromString(cohort.answer(0, request)).reveal.letters
    assert [len(letter.content) for letter in letters if letter.seat == victim] == [32]
    again = edited(pb.Request, request, lambda r: set_survivors(r, set(range(20)) - {victim}))
    with pytest.raises(RefusalError, match="out of order"):
        cohort.answer(0, again)


@pytest.mark.parametrize("stage", range(4))
def test_the_server_survives_bad_replies_at_every_stage(stage):
    cohort = cohort_of().run(until=stage)
    replies, rng = cohort.replies(), np.random.default_rng(stage)
    good = replies.pop(0)
    stale = cohort_of().run(until=stage).replies()[0]
    other_stage = edited(pb.Reply, good, lambda r: (r.keys if stage else r.shares).SetInParent())
    noise = [rng.bytes(len(good)) for _ in range(50)]
    for bad in [b"", good[:-1], good + good, bytes(10**7), stale, other_stage, *noise]:
        with pytest.raises(RefusalError):
            cohort.server.receive(0, bad)
    with pytest.raises(RefusalError, match="not in the round"):
        cohort.server.receive(99, good)
    cohort.server.receive(0, good)
    with pytest.raises(RefusalError, match="already answered"):
        cohort.server.receive(0, good)
    cohort.deliver(replies)
    assert_exact(cohort.run())


def test_the_server_turns_away_keys_that_would_make_neighbours_leave():
    cohort = cohort_of()
    replies, server = cohort.replies(), cohort.server

    def resigned(identity, mask):
        reply = pb.Reply.FromString(replies[0])
        reply.keys.mask = mask or reply.keys.mask
        keys.sign(identity, server._terms, server._seats[0], reply.keys)
        return reply.SerializeToString()

    with pytest.raises(RefusalError, match="bad signature"):
        server.receive(0, resigned(Ed25519PrivateKey.generate(), None))
    with pytest.raises(RefusalError, match="not valid"):
        server.receive(0, resigned(cohort.keys[0], bytes(32)))


@pytest.mark.parametrize(("stage", "field"), [(1, "shares"), (3, "reveal")])
@pytest.mark.parametrize("damaged", [1, 20])
def test_damaged_shares_never_give_a_wrong_sum(stage, field, damaged):
    cohort = cohort_of(leaves={19: 2}, threshold=8).run(until=stage)
    replies = cohort.replies()
    for device in set(range(damaged)) & set(replies):
        reply = pb.Reply.FromString(replies[device])
        for letter in getattr(reply, field).letters[:: 1 if stage == 3 or damaged > 1 else 5]:
            letter.content = flip(letter.content)
        replies[device] = reply.SerializeToString()
    cohort.deliver(replies)
    if damaged == 1:
        assert_exact(cohort.run(), missing=[19])
    else:
        assert cohort.run().server.result is None
