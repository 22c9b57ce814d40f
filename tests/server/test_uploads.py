"""The leader of one-shot uploads, with a real helper, over real sockets."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from fednews.client import Policy
from fednews.helper.state import DATABASE
from fednews.server.service import versions
from fednews.server.service.status import status
from fednews.server.service.uploads import intake
from fednews.server.service.uploads.store import FILE_NAME
from fednews.server.service.uploads.summing import Summing
from fednews.shared.errors import InputError, StorageError
from fednews.shared.gateway import calls
from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.uploads import sealing, sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRENDING
from fednews.shared.uploads.upload import sign
from gateway_scenes import await_status, browse, cohort_totals, device, devices, together, vector_of
from local_flower import wait_until
from local_gateway import serving
from local_helper import helping, leading


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("fednews.server.service.troubles.RETRY_SECONDS", 0.2)
    monkeypatch.setattr("fednews.server.service.running.VERIFY_SECONDS", 0.1)
    monkeypatch.setattr("fednews.server.service.uploads.store.grace_seconds", lambda _: 1.5)


def integer_sum(state, task):
    [total] = cohort_totals(state)
    return task.rotated(total) * task.mechanism.scale


def out_of_range(deployment, task, identity):
    """An upload that is well formed, sealed and signed, but has a value far past the range."""
    bits = np.zeros(task.prio3.proof.bits, np.uint64)
    bits[0] = 10**9
    upload = deployment.upload(task, identity=identity)
    shards = task.prio3.shard_encoded(bits, upload.nonce, os.urandom(128))
    upload.public_share, upload.leader_share, _ = shards
    info = sealing.binding(task.id, upload.nonce, shards.public_share)
    upload.sealed_share = sealing.seal(shards.helper_share, upload.sealing_key, info)
    sign(upload, identity)
    return upload


def test_devices_that_are_never_online_together_train_the_model(state, helper):
    policy = Policy(epsilon=1e5, helper=helper.key, compute_seconds=1.5)
    with leading(state, helper, epsilon=1e5, population=12) as deployment:
        deployment.task()
        over_grpc = devices(state, deployment.address, 6, policy)
        over_http = [device(state, deployment.url, f"web-{i}", policy) for i in range(6)]
        clients = over_grpc + over_http
        for client in clients:
            browse(client, 3)
        vectors = np.stack([vector_of(client) for client in clients])
        first, *others = clients
        assert first.participate().status == "contributed"
        assert [each.what for each in first.traffic].count("shares of a vector for training") == 1
        assert "had its turn" in first.participate().reason
        first.close()
        assert all(together(others))
        await_status(state, "version", 1)
        assert others[0].budget.rounds == 1
    [total] = cohort_totals(state)
    exact = clip_factors(np.linalg.norm(vectors, axis=1), 0.731) @ vectors
    assert total @ exact / (exact @ exact) == pytest.approx(1, abs=0.25)
    facts = status(state)
    assert (facts["rounds"][0]["devices"], facts["helper_key"]) == (12, helper.key)
    assert "An operator who runs both is trusted" in facts["guarantee"]


@pytest.mark.parametrize("count", [1, 30])
def test_a_sum_has_two_noises_however_many_took_part(state, helper, count, monkeypatch):
    # So each noise shows in the sum as the variance that it was asked for.
    monkeypatch.setattr(sums, "skellam", lambda variance, length, _: np.full(length, variance))
    with leading(state, helper, population=30, horizon="8h" if count == 30 else "1s") as deployment:
        task = deployment.task()
        uploads = [deployment.upload(task) for _ in range(count)]
        with ThreadPoolExecutor(8) as pool:
            assert {each.status_code for each in pool.map(deployment.post, uploads)} == {200}
        await_status(state, "rounds_closed", 1)  # on its time, or on enough uploads
    assert integer_sum(state, task) == pytest.approx(2 * task.mechanism.variance)


def test_each_bad_upload_gets_its_status_and_spoils_no_other(state, helper):
    with leading(state, helper, epsilon=1e5, population=5) as deployment:
        task = deployment.task()

        def answer(upload):
            response = deployment.post(upload)
            return response.status_code, response.text

        identity = deployment.enrolled()
        good = deployment.upload(task, 7, identity)
        assert answer(good)[0] == answer(good)[0] == 200
        assert answer(deployment.upload(task, 7, identity)) == (
            403,
            "this device has reached the task's limit of uploads, which is 1",
        )
        assert answer(b"\xff" * 50) == (400, "the Upload message is malformed")
        assert answer(bytes(calls.MAX_FRAME_BYTES + 1))[0] == 413
        stranger = deployment.upload(task, identity=Ed25519PrivateKey.generate())
        assert answer(stranger)[0] == 401
        stranger.identity = good.identity
        assert answer(stranger) == (401, "the upload is not signed by its device")
        short = deployment.upload(task, identity=identity)
        short.leader_share = short.leader_share[:-8]
        sign(short, identity)
        assert answer(short)[0] == 400
        assert "leader_share has" in answer(short)[1]

        unprovable = out_of_range(deployment, task, deployment.enrolled())
        assert answer(unprovable)[0] == 200
        await_status(state, "uploads_waiting", 0)
        assert answer(unprovable) == (422, "the upload's proof has failed")
        assert pb.Receipt.FromString(deployment.post(good).content).counted

        late = deployment.upload(task)
        with grpc.insecure_channel(deployment.address) as channel:
            submit = channel.unary_unary(f"/{calls.SERVICE}/Submit")
            for _ in range(3):
                submit(deployment.upload(task, 7).SerializeToString())
            await_status(state, "rounds_closed", 1)
            with pytest.raises(grpc.RpcError, match="the upload is late"):
                submit(late.SerializeToString())
        assert answer(late)[0] == 410
    assert integer_sum(state, task).mean() == pytest.approx(4 * 7, abs=4)
    assert status(state)["uploads_rejected"] == 1


def test_no_damaged_upload_breaks_the_leader(state, helper, monkeypatch):
    monkeypatch.setattr(intake, "GATHER_SECONDS", 0)
    with leading(state, helper, population=1000) as deployment, httpx.Client() as http:
        task, url = deployment.task(), f"{deployment.url}/v1/uploads"

        @given(st.sampled_from([each.name for each in pb.Upload.DESCRIPTOR.fields]), st.data())
        def post_damaged(name, data):
            identity = deployment.enrolled()
            upload = deployment.upload(task, 1, identity)
            part = getattr(upload, name)
            start = data.draw(st.integers(0, len(part) - 1))
            patch = data.draw(st.binary(min_size=1, max_size=9))
            stop = start + data.draw(st.sampled_from([len(patch), 0, 99]))
            setattr(upload, name, part[:start] + patch + part[stop:])
            if name not in ("identity", "signature"):
                sign(upload, identity)
            whole = upload.SerializeToString()
            for content in (whole, whole[:start], patch + whole):
                assert http.post(url, content=content).status_code in (200, 400, 401, 403, 410)

        post_damaged()
        await_status(state, "uploads_waiting", 0)
        assert status(state)["held_up"] == {}


def test_while_the_helper_is_away_uploads_wait_and_feeds_go_on(state, tmp_path):
    with helping(tmp_path / "helper") as helper, leading(state, helper) as deployment:
        deployment.task()
    with leading(state, helper) as deployment:
        clients = devices(state, deployment.url, 6, Policy(helper=helper.key, compute_seconds=0.1))
        assert all(together(clients))
        assert clients[0].recommend(3)
        wait_until(lambda: status(state)["held_up"], 30, "the trouble")
        facts = status(state)
        assert "cannot reach the helper" in facts["held_up"]["Summing uploads"]
        assert (facts["uploads_waiting"], facts["rounds_closed"]) == (6, 0)
        with helping(tmp_path / "helper", helper.url.removeprefix("http://")):
            await_status(state, "rounds_closed", 1)
            await_status(state, "held_up", {})
    assert status(state)["rounds"][0]["devices"] == 6


def test_when_the_helper_loses_its_state_the_task_is_abandoned_and_another_opens(state, tmp_path):
    options = {"trending_share": 0.5, "trending_window": "1d"}
    with helping(tmp_path / "helper") as helper, leading(state, helper, **options) as deployment:
        task = deployment.task(TRENDING)
        deployment.post(deployment.upload(task, 1))
        await_status(state, "uploads_waiting", 0)
    (tmp_path / "helper" / DATABASE).unlink()
    with helping(tmp_path / "helper") as helper, leading(state, helper) as deployment:
        assert deployment.task(TRENDING, other_than=task).opens == task.opens
    assert status(state)["trending_cohorts"]["abandoned"] == 1


def test_a_share_is_on_disk_once_acknowledged_and_erased_once_added(state, helper, monkeypatch):
    def is_stored(upload):
        file = (state.folder / FILE_NAME).read_bytes()  # in which a page may end in either piece
        return any(upload.leader_share[start : start + 32] in file for start in (3000, 3100))

    with leading(state, helper) as deployment:
        with monkeypatch.context() as patch:
            patch.setattr(Summing, "advance", lambda _: False)
            upload = deployment.upload(deployment.task(), 1)
            assert deployment.post(upload).status_code == 200
            assert is_stored(upload)
        await_status(state, "uploads_waiting", 0)
        assert not is_stored(upload)
        assert upload.nonce not in (state.folder / "state.db").read_bytes()


def test_an_upload_that_cannot_be_stored_is_not_acknowledged(state, helper, monkeypatch):
    with leading(state, helper) as deployment:
        upload = deployment.upload(deployment.task())
        monkeypatch.setattr(intake, "MAX_WAITING_BYTES", 0)
        assert deployment.post(upload).status_code == 503
        monkeypatch.undo()

        def full_disk(*_):
            raise StorageError("the disk is full")

        with monkeypatch.context() as patch:
            patch.setattr(intake, "_store", full_disk)
            assert deployment.post(upload).status_code == 503
        assert deployment.post(upload).status_code == 200


def test_a_rollback_abandons_the_task_of_the_model_that_it_replaces(state, helper):
    with leading(state, helper, population=2, horizon="16s") as deployment:
        first = deployment.task()
        for _ in range(2):
            deployment.post(deployment.upload(first))
        second = deployment.task(other_than=first)
        deployment.post(deployment.upload(second))
        versions.roll_back(state, 0)
        await_status(state, "rounds_closed", 2)
        assert deployment.task(other_than=second).subject == first.subject
    assert (status(state)["cohorts"]["abandoned"], status(state)["version"]) == (1, 0)


@pytest.mark.parametrize("has_choice", [True, False])
def test_what_devices_click_rises_in_everyones_feed(state, helper, has_choice):
    options = {
        "trending_share": 0.5,
        "trending_window": "4s",
        "epsilon": 1e5,
        "min_articles": 10**6,
    }
    policy = Policy(epsilon=1e5, helper=helper.key, compute_seconds=1.5)
    with leading(state, helper, **options, window_uploads=20) as deployment:
        onlooker, *clients = devices(state, deployment.url, 21, policy)
        onlooker.sync()
        feed = onlooker.recommend(6, diversity=0)
        for client in clients:
            client.sync()
        time.sleep(4.2 - time.time() % 4)
        for client in clients:
            client.record(feed if has_choice else [feed[4]], [feed[4]])
        assert sum(map(bool, together(clients))) > 15
        wait_until(lambda: onlooker.sync() or onlooker._device().trends, 30, "the trends")
        assert onlooker.recommend(1, among=feed) == [feed[4]]


def test_the_helper_is_remembered_until_cohorts_are_asked_for(state, helper, fednews):
    with pytest.raises(InputError, match="needs the helper's URL"):
        next(serving(state.folder, aggregation="helper").gen)
    with pytest.raises(InputError, match="must be an https address"):
        next(serving(state.folder, helper="http://helper.example").gen)
    with pytest.raises(InputError, match="which has no cohorts"):
        next(serving(state.folder, helper=helper.url, max_cohort=77).gen)
    with leading(state, helper) as deployment:
        deployment.task()
    with serving(state.folder) as address:
        assert f"Helper key: {helper.key}" in fednews("status", "--state", state.folder)
        assert "pins no helper" in device(state, address).participate(1).reason
    with serving(state.folder, aggregation="cohort") as address:
        pinned = device(state, address, "pinned", Policy(helper=helper.key))
        assert (
            pinned.participate().reason
            == "the server asks for cohorts, and the policy pins a helper"
        )
    assert json.loads(fednews("status", "--state", state.folder, "--json"))["helper"] is None
