"""What the gateway refuses, while the round goes on for everyone else."""

import queue
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from fednews.client import Client, InputError, RefusalError
from fednews.server.service.endpoint import Endpoint
from fednews.server.service.roster import issue_tokens
from fednews.server.service.status import status
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.simulations.cluster.credentials import create
from gateway_scenes import POLICY, await_status, device, devices, together
from local_flower import wait_until
from local_gateway import before_sending, serving


def refusal(address, method, *messages):
    """Send raw messages. A function among them is given the server's last frame."""
    outbox = queue.SimpleQueue()
    with grpc.insecure_channel(address) as channel:
        call = channel.stream_stream(f"/{calls.SERVICE}/{method}")(
            iter(outbox.get, None), timeout=30
        )
        for message in messages:
            message = message(pb.Frame.FromString(next(call))) if callable(message) else message
            outbox.put(message if isinstance(message, bytes) else message.SerializeToString())
        outbox.put(None)
        with suppress(grpc.RpcError):
            list(call)
        return call.code().name, call.details()


def test_bad_tokens_and_messages_are_refused_while_a_round_waits(state, tmp_path):
    with serving(state.folder) as address, ThreadPoolExecutor(1) as pool:
        *clients, last = devices(state, address)
        joins = []
        for client in clients:
            before_sending(client, lambda what, _: joins.append(what))
        outcomes = pool.submit(together, clients, 120)
        wait_until(lambda: len(joins) == 5, 60, "five devices")

        for token, cause in [
            ("f" * 32, "not one that this server issued"),
            (clients[0]._token, "has been used"),
        ]:
            stranger = Client.open(tmp_path / "stranger.db", address, token, POLICY)
            with pytest.raises(RefusalError, match=cause):
                stranger.sync()
            assert cause in stranger.participate().reason
            assert stranger.recommend()  # the feed is public
        assert (
            "not enrolled"
            in Client.open(tmp_path / "stranger.db", address, None, POLICY).participate().reason
        )
        with stranger._store.writing() as db:  # as if it had enrolled with another server
            db.execute("UPDATE device SET token_hash = x'00'")
        stranger._token = stranger._connection.enrolment = None
        assert "token from the operator" in stranger.participate().reason
        twin = Client.open(
            shutil.copy(tmp_path / "device-0.db", tmp_path / "twin.db"), address, None, POLICY
        )
        assert "already waiting" in twin.participate().reason

        identity = Ed25519PrivateKey.from_private_bytes(last._device().identity).public_key()

        def forged(frame):
            signature = Ed25519PrivateKey.generate().sign(calls.signed_challenge(frame.challenge))
            return pb.Frame(join=pb.Join(identity=identity.public_bytes_raw(), signature=signature))

        huge = bytes(calls.MAX_FRAME_BYTES + 1)
        for method, message, code, cause in [
            ("Participate", forged, "UNAUTHENTICATED", "not signed"),
            ("Participate", b"\xff" * 9, "INVALID_ARGUMENT", "malformed"),
            ("Participate", huge, "RESOURCE_EXHAUSTED", "larger than max"),
            ("Enrol", b"\xff" * 9, "INVALID_ARGUMENT", "malformed"),
            ("Enrol", huge, "RESOURCE_EXHAUSTED", "larger than max"),
            ("Fetch", pb.FetchRequest(names=[b"../state.db"]), "INVALID_ARGUMENT", "32 bytes"),
            ("Fetch", pb.FetchRequest(names=[bytes(32)] * 17), "INVALID_ARGUMENT", "at most 16"),
            ("Fetch", pb.FetchRequest(names=[bytes(32)]), "NOT_FOUND", "no file"),
        ]:
            found = refusal(address, method, message)
            assert (found[0], cause in found[1]) == (code, True), (method, found)

        @given(st.sampled_from(["Look", "Fetch", "Enrol", "Participate"]), st.binary(max_size=60))
        def no_bytes_crash_a_call(method, data):
            assert refusal(address, method, data)[0] in (
                "OK",
                "INVALID_ARGUMENT",
                "UNAUTHENTICATED",
            )

        no_bytes_crash_a_call()
        before_sending(
            last, lambda what, frame: "masked" in what and setattr(frame, "stage", b"\xff")
        )
        outcome = last.participate()
        assert (outcome.status, "malformed" in outcome.reason) == ("dropped", True)
        assert all(outcomes.result())
        await_status(state, "version", 1)
    assert (status(state)["rounds"][0]["devices"], status(state)["devices_enrolled"]) == (5, 6)


def test_a_round_runs_over_tls_and_a_wrong_certificate_is_refused(state, tmp_path):
    for name in ("ours", "theirs"):
        create(tmp_path / name, 0, "news.example", 1, 2)
    keys, other = tmp_path / "ours" / "server", tmp_path / "theirs" / "server"
    with pytest.raises(InputError, match="is not the key of"):
        Endpoint("127.0.0.1:0", keys / "server.pem", other / "server.key")
    endpoint = Endpoint("127.0.0.1:0", keys / "server.pem", keys / "server.key")
    with serving(state.folder, endpoint=endpoint) as address:
        misnamed = address.replace("127.0.0.1", "localhost")
        for server, authority in [(address, other), (misnamed, keys)]:
            with pytest.raises(RefusalError, match=r"certificate of .* is not trusted"):
                device(state, server, authority=authority / "authority.pem").sync()
        assert status(state)["devices_enrolled"] == 0
        assert all(together(devices(state, address, authority=keys / "authority.pem")))


def test_beyond_loopback_a_device_always_uses_tls(tmp_path):
    def is_plain(server):
        return Client.open(tmp_path / "a.db", server)._connection._gateway._credentials is None

    assert all(map(is_plain, ["127.0.0.1:1", "[::1]:1", "localhost:1"]))
    assert not any(map(is_plain, ["news.example:80", "127.0.0.1.example:1", "192.0.2.1:1"]))


def test_an_address_over_its_rate_is_told_so(state):
    with serving(state.folder, calls_per_second=1) as address:
        answers = [refusal(address, "Look", b"") for _ in range(60)]
    assert {code for code, _ in answers[:20]} == {"OK"}
    assert ("RESOURCE_EXHAUSTED", "this address is over the limit of 1 calls a second") in answers


def test_tokens_are_stored_only_as_hashes(state, fednews):
    tokens = fednews("tokens", "--state", state.folder, "--count", 3).split() + issue_tokens(
        state, 1
    )
    assert len(set(tokens)) == 4
    assert not any(token.encode() in state.database.path.read_bytes() for token in tokens)
    assert "not a state folder" in fednews("tokens", "--state", state.folder / "files", status=2)
