import math
from dataclasses import fields, replace

import dp_accounting
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway.calls import parse
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol import trending
from fednews.shared.protocol.pacing import Pace, next_tick
from fednews.shared.uploads import sealing, trend_codes
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import squared_norms
from fednews.shared.uploads.task import Task
from fednews.shared.uploads.upload import make_upload, upload_bytes
from fednews.simulations.config import Config
from local_helper import small_task

DRAWS = Randomness(bytes(32))
CONFIG = Config(aggregation="helper")


@given(arrays(np.float32, (3, 20)), st.integers(-5, 200))
def test_no_vector_gives_integers_past_the_bound_the_limit_or_the_range(vectors, limit):
    task = small_task()
    integers = task.integers(vectors, DRAWS, np.full(3, limit))
    assert squared_norms(integers).max() <= max(0, min(limit, task.mechanism.squared_bound))
    assert np.abs(integers).max() <= 7
    assert not integers[~np.isfinite(vectors).all(1) | ~vectors.any(1)].any()


@pytest.mark.parametrize("norm", [0.01, 1, 50])
def test_rounding_keeps_the_mean_of_any_vector_even_with_one_value(norm):
    task, vector = small_task(length=226), np.eye(226)[5]
    integers = task.integers(np.tile(norm * vector, (4000, 1)), DRAWS)
    mean = task.vector(integers.sum(0)) / 4000
    assert mean == pytest.approx(min(norm, 1) * vector, abs=0.006 * min(norm, 1) + 0.0005)


def test_the_longest_vector_that_passes_the_proof_is_three_clips():
    for mechanism in (CONFIG.task_plan(9, 226).mechanism, CONFIG.trending_task_plan().mechanism):
        task = small_task(mechanism=mechanism)
        worst = task.vector(np.full(mechanism.length, mechanism.reach))
        assert np.linalg.norm(worst) == pytest.approx(3 * mechanism.clip)


def test_uploads_have_their_stated_sizes():
    key = X25519PrivateKey.generate().public_key().public_bytes_raw()
    for plan, most in [(CONFIG.task_plan(9, 226), 12_000), (CONFIG.trending_task_plan(), 32_000)]:
        task, zeros = small_task(mechanism=plan.mechanism), np.zeros(plan.length, np.int64)
        upload = make_upload(task, zeros, key, Ed25519PrivateKey.generate())
        assert upload.ByteSize() == upload_bytes(plan.mechanism) <= most


@pytest.mark.parametrize("epsilon", [0.1, 2, 8])
def test_one_aggregators_noise_gives_the_claimed_epsilon_by_an_outside_accountant(epsilon):
    config = Config(aggregation="helper", epsilon=epsilon)
    plans = config.task_plan(100, 226), config.trending_task_plan()
    oracle = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-4 * epsilon)
    for plan in plans:
        oracle.compose(
            dp_accounting.GaussianDpEvent(plan.noise_multiplier), plan.max_participations
        )
    assert epsilon / 1.15 < oracle.get_epsilon(config.delta) <= plans[0].epsilon <= epsilon


@given(st.lists(st.lists(st.floats(0, 2), max_size=12), max_size=60))
def test_whatever_tasks_are_offered_what_was_sent_stays_within_epsilon(tasks):
    """All uploads point one way, so a task's sum is as long as the ledger must allow for."""
    mechanism = replace(CONFIG.trending_task_plan().mechanism, variance=20_000)
    task, ledger, reader = (
        small_task(mechanism=mechanism),
        Ledger(CONFIG.budget, 1),
        np.zeros(1, int),
    )
    squares = 0
    for norms in tasks:
        in_task, sent = np.zeros(1), np.zeros(mechanism.length, int)
        for norm in norms:
            integers = task.integers(norm * np.eye(1, mechanism.length), DRAWS)
            charges = ledger.charge_uploads(reader, mechanism, integers, in_task)
            in_task, sent = charges.in_task, sent + charges.integers[0]
        squares += sent @ sent
    if squares:
        multiplier = math.sqrt(mechanism.variance / squares)
        assert dp_accounting.get_epsilon_gaussian(multiplier, CONFIG.delta) <= CONFIG.epsilon


def test_zeros_are_free_and_aligned_uploads_pay_for_their_sum():
    mechanism = CONFIG.trending_task_plan().mechanism
    ledger, reader = Ledger(CONFIG.budget, 1), np.zeros(1, int)
    ones = np.ones((1, mechanism.length), int)
    assert not ledger.charge_uploads(reader, mechanism, 0 * ones, np.zeros(1)).renyi
    in_task, costs = np.zeros(1), []
    for _ in range(3):
        charges = ledger.charge_uploads(reader, mechanism, ones, in_task)
        in_task = charges.in_task
        costs.append(charges.renyi.item())
    assert np.array(costs) / costs[0] == pytest.approx([1, 3, 5], rel=1e-3)
    assert not ledger.charge_uploads(reader, mechanism, 2 * ones, np.zeros(1)).integers.any()


def test_every_term_of_a_task_is_in_its_id():
    task = small_task()
    ids = {task.id}
    for each in pb.Task.DESCRIPTOR.fields:
        message = task.encode()
        value = getattr(message, each.name)
        if isinstance(value, bytes):
            setattr(message, each.name, b"x" * len(value))
        else:
            setattr(message, each.name, value + (1 if each.name == "kind" else 2))
        ids.add(Task.decode(message).id)
    assert len(ids) == len(fields(Task)) + len(fields(task.mechanism))


@given(st.integers(0, 130), st.binary(max_size=12), st.integers(0, 12))
def test_a_damaged_task_is_refused_or_is_safe(start, patch, cut):
    whole = small_task(opens=10**9, closes=10**9 + 9).encode().SerializeToString()
    try:
        task = Task.decode(parse(pb.Task, whole[:start] + patch + whole[start + cut :]))
    except RefusalError:
        return
    assert task.mechanism.variance >= 128
    assert upload_bytes(task.mechanism) <= 300_000
    assert len(task.id) == 32


@pytest.mark.parametrize("levels", [3, 15, 255])
def test_the_longest_vector_of_a_task_fits_in_a_request(levels):
    length = 32_768 // (levels - 1).bit_length()
    mechanism = replace(small_task().mechanism, length=length, levels=levels)
    assert upload_bytes(Task.decode(small_task(mechanism=mechanism).encode()).mechanism) <= 300_000
    with pytest.raises(RefusalError, match="at most 32,768 bits"):
        Task.decode(small_task(mechanism=replace(mechanism, length=length + 1)).encode())


def test_a_plan_that_uploads_cannot_carry_is_refused():
    with pytest.raises(InputError, match="at most 8,192 values"):
        CONFIG.task_plan(100, 9000)
    with pytest.raises(InputError, match="more noise than aggregators add"):
        Config(aggregation="helper", epsilon=0.01, rounds=100_000).task_plan(100, 8000)


def test_a_sealing_key_must_be_the_pinned_helpers_and_unexpired():
    helper, other = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    pinned, secret = helper.public_key().public_bytes_raw(), X25519PrivateKey.generate()
    key = sealing.signed_key(helper, secret, 100, bytes(16))
    sealing.check_key(key, pinned, 99)
    with pytest.raises(RefusalError, match="expired"):
        sealing.check_key(key, pinned, 100)
    forgeries = [sealing.signed_key(other, secret, 100, bytes(16))]
    for change in [{"public_key": bytes(32)}, {"expires": 101}, {"helper_state": b"x" * 16}]:
        forgeries.append(pb.SealingKey.FromString(key.SerializeToString()))
        forgeries[-1].MergeFrom(pb.SealingKey(**change))
    for forged in forgeries:
        with pytest.raises(RefusalError, match="not signed by the helper"):
            sealing.check_key(forged, pinned, 99)


def test_an_articles_code_is_the_counter_stream_that_the_manual_states():
    window, [key] = trending.Window(3600), trending.article_keys(["N1"])
    counter = int(key).to_bytes(8, "little") + (2).to_bytes(4) + bytes(4)
    stream = (
        Cipher(algorithms.AES256(window.name), modes.CTR(counter)).encryptor().update(bytes(48))
    )
    signs = [-1 if stream[i // 8] >> i % 8 & 1 else 1 for i in range(382)]
    assert np.sign(trend_codes.codes(window, np.array([key]), 2)[0]).tolist() == signs


@given(st.floats(1e9, 3e9), st.floats(0, 0.999))
def test_the_timer_fires_once_a_period_whenever_it_is_started(now, phase):
    tick = next_tick(now, phase, 60)
    assert -1e-5 < tick - now < 60 + 1e-5
    assert next_tick(tick + 1, phase, 60) == pytest.approx(tick + 60, abs=1e-5)


def test_no_absence_saves_up_more_than_the_paces_limit():
    pace = Pace(turn_seconds=100, max_turns=3)
    full = pace.after(0, 5000, turns=3)
    assert [pace.saved(full, now) for now in (5000, 5150, 10**9)] == [0, 1.5, 3]
    assert pace.saved(10**9, 5000) == 3  # the clock was wrong
