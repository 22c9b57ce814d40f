"""Whole rounds with real masks: what the server sees, and what devices and their ledgers allow."""

import math
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from fednews.client.federation.devices import Devices, no_gradients
from fednews.client.ledger.on_node import StoredLedger
from fednews.client.policy import Policy
from fednews.server.training.secure_round import secure_sums
from fednews.shared.aggregation import messages_pb2 as pb
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.protocol.rounds import Query, Round
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from scenes import Scene, exact, make_plan

READERS = 30
IDS = [f"U{i}" for i in range(READERS)]
SMALL = {"min_cohort": 10, "rounds": 2}


@pytest.fixture(scope="module")
def scene(data, encoder):
    log = read_split(data / "train")
    return Scene.of(log.select(log.reader < READERS), exact(encoder, directions=30, **SMALL))


def hosted(scene, log=None, **options):
    config = scene.config.model_copy(update={"seed": 1, **options})
    transport = InProcess.of(log or scene.log, config)
    transport.publish(scene.learner.publication)
    plan = config.plan(READERS, scene.learner.length)
    return transport, Round(Query.for_gradient(0, scene.learner.device_weights()), plan.cohorts(0))


def test_the_shortcut_matches_the_wire_within_rounding_and_in_its_noise(scene):
    def total(**options):
        transport, round_ = hosted(scene, dropout_rate=0.1, **options)
        [answer], [cohort] = transport.collect(round_), round_.cohorts
        return answer.total, answer.devices, cohort.mechanism

    (short, devices, clean), (wired, masked_devices, _) = (
        total(epsilon=math.inf, masks=m) for m in (False, True)
    )
    assert devices == masked_devices < READERS
    assert np.abs(short).max() > 10**6
    # Half a step for each rounding, and fp32's own error on values this large.
    assert np.abs(short - wired).max() <= (devices + 1) / 2 + 2e-7 * devices * clean.sensitivity
    for masks in (False, True):
        noisy, _, mechanism = total(masks=masks)
        noise = noisy - short * mechanism.scale / clean.scale
        assert noise.var() == pytest.approx(devices * mechanism.share_variance, rel=0.08)


def test_the_servers_view_has_the_same_sizes_whatever_the_clicks_and_looks_uniform(scene):
    def transcript(log, fail=False):
        transport, round_ = hosted(scene, log, masks=True, epsilon=math.inf)
        if fail:
            transport.simulated.devices.gradients = lambda *_: 1 / 0
        sizes, uploads = [], []

        def record(requests):
            replies = transport.simulated.answer(requests)
            sizes.append(
                {d: (len(m), len(replies.messages[d])) for d, m in requests.messages.items()}
            )
            uploads.extend(pb.Reply.FromString(reply).masked for reply in replies.messages.values())
            return replies

        [answer] = secure_sums(round_, transport.simulated.devices.identities(), record)
        return sizes, np.frombuffer(b"".join(uploads), np.uint8), answer.total.any()

    nobody_clicked = replace(scene.log, clicked=np.zeros_like(scene.log.clicked))
    views = [transcript(scene.log), transcript(nobody_clicked), transcript(scene.log, fail=True)]
    assert [moved for _, _, moved in views] == [True, False, False]
    for sizes, uploads, _ in views:
        assert sizes == views[0][0]
        assert len(uploads) == 4 * READERS * scene.learner.length
        assert stats.chisquare(np.bincount(uploads, minlength=256)).pvalue > 1e-6
        assert stats.kstest(uploads.view("<u4") / 2**32, "uniform").pvalue > 1e-6


@pytest.mark.parametrize("masks", [False, True])
def test_a_round_with_too_many_dropouts_is_abandoned_and_the_next_starts(
    data, encoder, tmp_path, masks
):
    config = exact(
        encoder,
        seed=2,
        masks=masks,
        dropout_rate=0.2,
        rounds=10,
        max_participations=1,
        min_cohort=30,
    )
    report = simulate(data, tmp_path, config)
    completed = 10 - report["abandoned_rounds"]
    assert 2 < completed < 10
    assert 24 * completed <= report["cost"]["client_updates"] < 30 * completed
    assert report["privacy"]["epsilon"] == pytest.approx(2)


def real_devices(path, gradients=no_gradients):
    policy = Policy(min_cohort=20)
    ledger = StoredLedger(path / "ledger.db", policy.budget, IDS)
    return Devices(IDS, policy, ledger, ledger.identity_secret, gradients)


def run_round(devices, readers=READERS, exchange=None, **options):
    round_ = Round(
        Query.for_gradient(0, np.zeros(8, np.float32)),
        make_plan(readers, 8, **SMALL | options).cohorts(0),
    )
    return secure_sums(round_, devices.identities(), exchange or devices.answer)[0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"epsilon": 9}, "over the privacy budget"),
        ({"epsilon": math.inf}, "over the privacy budget"),
        ({"readers": 19}, "the minimum is 20"),
        ({"tolerated_colluders": 0}, "allows for 0 colluders, not 3"),
    ],
)
def test_the_server_cannot_loosen_a_devices_policy(tmp_path, options, reason):
    with pytest.raises(RefusalError, match=reason):
        run_round(real_devices(tmp_path), **options)
    assert run_round(real_devices(tmp_path), rounds=1).devices == READERS  # nothing was charged


def test_a_graph_that_hides_too_little_is_over_the_budget(tmp_path):
    mechanism = make_plan(READERS, 8, **SMALL).mechanisms[READERS]
    ledger = real_devices(tmp_path).ledger
    for weak in (replace(mechanism, threshold=2), replace(mechanism, neighbours=4, threshold=4)):
        assert not len(ledger.charge(np.arange(READERS), weak))


def test_an_abandoned_round_stays_charged_across_restarts_and_noise_never_repeats(tmp_path):
    def restarted_each_stage(requests):
        return real_devices(tmp_path).answer(requests)

    assert run_round(real_devices(tmp_path), exchange=restarted_each_stage, rounds=3) is None
    first, second = (run_round(real_devices(tmp_path), rounds=3).total for _ in range(2))
    assert (first != second).all()
    with pytest.raises(RefusalError, match="30 devices refused round 1"):
        run_round(real_devices(tmp_path), rounds=3)


def test_a_replayed_invitation_is_refused_after_a_restart(tmp_path):
    devices, seen = real_devices(tmp_path), []
    run_round(devices, exchange=lambda requests: seen.append(requests) or devices.answer(requests))
    replies = real_devices(tmp_path).answer(seen[0])
    assert (len(replies.messages), len(replies.refusals)) == (0, READERS)


def test_one_readers_error_zeroes_that_reader_alone(tmp_path):
    def gradients(query, devices):
        if 7 in devices:
            raise RuntimeError("only this reader's data does that")
        return np.full((len(devices), 8), 0.1, np.float32)

    devices = real_devices(tmp_path, gradients)
    vectors = devices._vectors(Query.for_gradient(0, np.zeros(8, np.float32)), np.arange(READERS))
    assert vectors.any(1).tolist() == [reader != 7 for reader in range(READERS)]
    assert run_round(devices).devices == READERS


def test_a_ledger_follows_readers_by_id_and_is_shared_safely(tmp_path):
    path, budget = tmp_path / "ledger.db", Budget(2, 1e-6)
    mechanism = make_plan(rounds=3).mechanisms[1000]

    def charge(attempt):
        return len(
            StoredLedger(path, budget, ["a"]).charge(np.array([0]), mechanism, bytes([attempt]))
        )

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(charge, range(16))) == 3
    assert StoredLedger(path, budget, ["new", "a"]).charge(
        np.arange(2), mechanism, b"next"
    ).tolist() == [0]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="cannot change"):
        StoredLedger(path, Budget(8, 1e-6), ["a"])
    with sqlite3.connect(path) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        StoredLedger(path, budget, ["a"])
    path.write_bytes(b"damaged" * 999)
    with pytest.raises(InputError, match="cannot be used"):
        StoredLedger(path, budget, ["a"])
