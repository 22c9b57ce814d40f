"""A real helper, over HTTP, against a leader that tries to learn more than devices paid for."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fednews.helper import keys, tasks
from fednews.helper.state import DATABASE, HelperState
from fednews.server.service.uploads.helper_link import HelperLink
from fednews.shared.errors import DismissalError, NetworkError, RefusalError
from fednews.shared.prio3 import field
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.upload import make_upload
from fednews.shared.uploads.verification import MAX_BATCH, MAX_BATCH_BYTES, LeaderBatch
from local_helper import VERIFY_KEY, helping, small_task

SECRET = "the leader's secret"
DAY = 86_400


class Leader:
    """A leader made of the real parts, whose every request a test may change."""

    def __init__(self, helper, **terms):
        self.link = HelperLink(helper.url, SECRET, None)
        self.key = self.link.keys().sealing_key
        self.task = small_task(self.key.helper_state, **terms)
        self.share = sums.empty_share(self.task.mechanism)

    def batch(self, *values):
        identity = Ed25519PrivateKey.generate()
        vectors = [np.full(self.task.mechanism.length, value) for value in values]
        uploads = [make_upload(self.task, each, self.key.public_key, identity) for each in vectors]
        return LeaderBatch(self.task, VERIFY_KEY, uploads)

    def passes(self, request):
        return [bool(message) for message in self.link.verify(request).messages]

    def add(self, batch):
        self.share = sums.with_uploads(self.share, batch.accepted(self.link.verify(batch.request)))

    def total(self):
        """The sum, with only the helper's noise in it."""
        return sums.combine(self.share, self.link.release(self.task), self.task.mechanism)


def changed(request, **fields):
    request = pb.Batch.FromString(request.SerializeToString())
    for name, value in fields.items():
        setattr(request.items[0], name, value)
    return request


def flipped(data, place=0):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_a_leader_that_adds_no_noise_still_gets_the_helpers_whole_noise(helper):
    leader = Leader(helper, length=4000, variance=90_000)
    leader.add(leader.batch(7, -2, 0))
    noise = leader.total() - 5
    assert abs(noise.mean()) < 5 * 300 / math.sqrt(4000)
    assert noise.std() == pytest.approx(300, rel=0.06)


def test_an_upload_is_counted_once_however_it_is_replayed(helper):
    leader = Leader(helper, length=2000)
    batch = leader.batch(7)
    doubled = changed(batch.request)
    doubled.items.append(doubled.items[0])
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(leader.passes, [doubled] * 16))
    assert answers == [[True, True]] * 16
    leader.add(batch)
    assert leader.total().mean() == pytest.approx(7, abs=1.3)


def test_a_task_is_released_once_and_then_takes_nothing(helper):
    """So a leader can neither average the noise away, nor split a task into two sums."""
    leader = Leader(helper)
    first, second = leader.batch(1), leader.batch(2)
    leader.add(first)
    with ThreadPoolExecutor(8) as pool:
        releases = list(pool.map(leader.link.release, [leader.task] * 16))
    for batch in (first, second):
        with pytest.raises(DismissalError, match="has been released"):
            leader.passes(batch.request)
    assert all(release == leader.link.release(leader.task) for release in releases)


def test_a_restart_releases_the_same_bytes(tmp_path):
    with helping(tmp_path) as helper:
        leader = Leader(helper)
        leader.add(leader.batch(1))
        before = leader.link.release(leader.task)
    with helping(tmp_path) as helper:
        assert HelperLink(helper.url, SECRET, None).release(leader.task) == before


@pytest.mark.parametrize("term", ["variance", "closes", "subject", "kind"])
def test_an_upload_cannot_be_moved_to_another_task(helper, term):
    leader = Leader(helper, variance=10**6)
    request = leader.batch(7).request
    other = {"variance": 128, "closes": leader.task.closes + 1, "subject": b"1" * 32, "kind": 1}
    relabelled = changed(request)
    setattr(relabelled.task, term, other[term])
    assert leader.passes(relabelled) == [False]
    assert leader.link.release(type(leader.task).decode(relabelled.task)).uploads == 0
    assert leader.passes(request) == [True]


@pytest.mark.parametrize("name", ["nonce", "public_share", "sealed_share", "sealing_key"])
def test_a_changed_upload_is_not_even_unsealed(helper, name):
    """Were it read, each new nonce or public share would be another guess at the vector."""
    leader = Leader(helper)
    request = leader.batch(7).request
    forged = changed(request, **{name: flipped(getattr(request.items[0], name))})
    _, counts = tasks.verify(HelperState.open(helper.folder), forged)
    assert counts["unreadable"] == 1
    assert leader.passes(request) == [True]


def test_bytes_cannot_move_from_the_public_share_to_the_nonce(helper):
    leader = Leader(helper)
    request = leader.batch(7).request
    [item] = request.items
    nonce, public_share = item.nonce + item.public_share[:1], item.public_share[1:]
    forged = changed(request, nonce=nonce, public_share=public_share)
    assert tasks.verify(HelperState.open(helper.folder), forged)[1]["unreadable"] == 1


def test_a_nonce_gets_one_verdict_whatever_is_tried_next(helper):
    leader = Leader(helper)
    for lies_first in (True, False):
        honest = leader.batch(7).request
        lie = changed(honest, verifier_share=flipped(honest.items[0].verifier_share, 9))
        order = [lie, honest] if lies_first else [honest, lie]
        assert [leader.passes(each) for each in order] == [[not lies_first]] * 2


@pytest.mark.parametrize("variance", [0, 2, 126, 129, 2**48 + 2, 2**64 - 2])
def test_too_little_or_absurd_noise_is_refused(helper, variance):
    request = Leader(helper).batch(7).request
    request.task.variance = variance
    headers = {"authorization": f"Bearer {SECRET}"}
    for path, message in [("batches", request), ("releases", request.task)]:
        content = message.SerializeToString()
        answer = httpx.post(f"{helper.url}/v1/{path}", content=content, headers=headers)
        assert (answer.status_code, "variance" in answer.text) == (400, True)


def test_another_verification_key_is_refused(helper):
    leader = Leader(helper)
    request = leader.batch(7).request
    request.verify_key = bytes(32)
    with pytest.raises(NetworkError, match="not the one that the task commits to"):
        leader.passes(request)


def test_a_helper_that_has_lost_its_state_keeps_its_key_and_disowns_its_tasks(tmp_path):
    with helping(tmp_path) as before:
        leader = Leader(before)
        batch = leader.batch(7)
        leader.add(batch)
        leader.total()
    (tmp_path / DATABASE).unlink()
    with helping(tmp_path) as after:
        assert after.key == before.key
        link = HelperLink(after.url, SECRET, None)
        with pytest.raises(DismissalError, match="has lost"):
            link.release(leader.task)
        batch.request.task.helper_state = link.keys().sealing_key.helper_state
        assert list(link.verify(batch.request).messages) == [b""]


def test_keys_rotate_and_a_task_is_refused_for_longer_than_they_last(helper, monkeypatch):
    state, start = HelperState.open(helper.folder), time.time()
    leader = Leader(helper, closes=int(start) + 20 * DAY)
    early, late = leader.batch(1), leader.batch(2)

    def key_on(day):
        monkeypatch.setattr(time, "time", lambda: start + day * DAY)
        tasks.drop_old(state)
        return keys.current_keys(state).sealing_key

    assert key_on(0.9) == leader.key
    assert leader.key.public_key != key_on(1.1).public_key != key_on(13).public_key
    assert leader.passes(early.request) == [True]
    assert key_on(14.1).expires == pytest.approx(start + 21.1 * DAY, abs=2)
    assert leader.passes(late.request) == [False]
    leader.link.release(leader.task)
    key_on(60)
    key_on(0)  # not even a clock that is set back opens it again
    with pytest.raises(DismissalError):
        leader.link.release(leader.task)


def test_limits_are_refused_by_name(helper, monkeypatch):
    leader = Leader(helper)
    crowded = leader.batch(0).request
    crowded.items.extend([crowded.items[0]] * MAX_BATCH)
    with pytest.raises(NetworkError, match=f"at most {MAX_BATCH} uploads"):
        leader.passes(crowded)
    with pytest.raises(NetworkError, match="413"):
        leader.passes(changed(crowded, verifier_share=bytes(MAX_BATCH_BYTES)))
    monkeypatch.setattr(tasks, "MAX_OPEN_TASKS", 1)
    leader.add(leader.batch(0))
    with pytest.raises(NetworkError, match="tasks may be open"):
        leader.link.release(replace(leader.task, subject=b"1" * 32))


def test_a_helper_that_adds_up_other_uploads_is_noticed(helper):
    leader = Leader(helper)
    leader.passes(leader.batch(1).request)
    leader.share = sums.with_uploads(
        leader.share, {bytes(16): field.from_integers(np.ones(20, int))}
    )
    with pytest.raises(RefusalError, match="other uploads"):
        leader.total()


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damaged_request_breaks_the_helper(helper, data):
    if not hasattr(helper, "sample"):
        helper.sample = Leader(helper).batch(1, 2).request.SerializeToString()
        helper.http = httpx.Client(
            base_url=helper.url, headers={"authorization": f"Bearer {SECRET}"}
        )
    start = data.draw(st.integers(0, 130) | st.integers(0, len(helper.sample)))
    stop = start + data.draw(st.integers(0, 12))
    damaged = helper.sample[:start] + data.draw(st.binary(max_size=12)) + helper.sample[stop:]
    path = data.draw(st.sampled_from(["/v1/batches", "/v1/batches", "/v1/releases"]))
    assert helper.http.post(path, content=damaged).status_code in (200, 400, 410)
