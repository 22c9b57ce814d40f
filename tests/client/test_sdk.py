"""The SDK as an app uses it, against a real server."""

import functools
import http.server
import re
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fednews.client import Article, Client, InputError, NetworkError, Policy, StorageError
from fednews.server.service import articles
from fednews.server.service.roster import issue_tokens
from fednews.shared.protocol import wire
from gateway_scenes import POLICY, browse, device, devices, relaying, vector_of
from local_flower import free_port, wait_until
from local_gateway import serving

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def address(state):
    with serving(state.folder) as address:
        yield address


@pytest.fixture
def client(state, address):
    with device(state, address) as client:
        client.sync()
        yield client


def catalogue_of(state):
    with state.database.reading() as db:
        return articles.select(db, "standing = 'live'")


def sync_until(client, condition):
    wait_until(lambda: client.sync() or condition(), 60, "the catalogue to change")


def test_the_readmes_example_runs_from_the_sdks_own_wheel(state, address, tmp_path):
    build = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-q"]
    subprocess.run([*build, "--target", tmp_path / "site", PROJECT / "client"], check=True)
    [metadata] = (tmp_path / "site").glob("*.dist-info/METADATA")
    needs = set(re.findall(r"Requires-Dist: (\w+)", metadata.read_text()))
    for_the_helper = {"starlette", "uvicorn", "prometheus"}
    for_devices = {"numpy", "onnxruntime", "cryptography", "pycryptodome", "grpcio", "protobuf"}
    assert needs == for_devices | for_the_helper

    example = re.search(
        r"```python\n(from fednews.client .*?)```", (PROJECT / "README.md").read_text(), re.S
    )[1]
    program = f"""
import sys
sys.path[:] = [sys.argv[1], *(p for p in sys.path if "python3" in p)]  # not the checkout
for name in "torch flwr polars pydantic safetensors onnx filelock".split():
    sys.modules[name] = None
{example.replace("127.0.0.1:8470", address).replace("TOKEN", issue_tokens(state, 1)[0])}
import fednews.client, os
print(fednews.client.__file__, os.environ["ORT_DISABLE_TELEMETRY"])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "site"], cwd=tmp_path, text=True
    )
    assert output.endswith(f"{tmp_path}/site/fednews/client/__init__.py 1\n")
    assert sum(f"{article.title}\n" in output for article in catalogue_of(state)) >= 5


def test_the_feed_adapts_skips_what_was_read_and_works_offline(state, client, tmp_path):
    everything = catalogue_of(state)
    assert client.recommend(3, diversity=0) == everything[:-4:-1]  # with no history, the newest
    articles.add(state, [replace(everything[0], id="reprint")])
    sync_until(client, lambda: client.recommend(1, among=["reprint"]))
    articles.add(state, [Article("newer", "Bond yields")])
    sync_until(client, lambda: client.recommend(1)[0].id == "newer")
    liked = [article for article in everything if article.title == everything[0].title]
    client.record(liked, liked)
    with Client.open(tmp_path / "device.db") as offline:
        feed = offline.recommend(10, diversity=0, among=10_000)
        assert feed[0].reason.title == liked[0].title
        assert not offline.recommend(1, among=["reprint"])
        assert sorted(a.title for a in offline.recommend(1000, among=everything[:900] + liked)) == (
            sorted({a.title for a in everything[:900]} - {liked[0].title})
        )
        varied = offline.recommend(10, diversity=0.9, among=10_000)

    def likeness(articles):
        vectors = client._current().catalogue.gather([a.id for a in articles], len(articles), {})
        content = vectors.codes * vectors.steps[:, None]
        return (content @ content.T).mean()

    assert varied[0] == feed[0]
    assert likeness(varied) < likeness(feed) - 0.05


def test_with_no_server_calls_fail_in_time_and_the_feed_is_empty(tmp_path):
    with Client.open(tmp_path / "a.db", f"127.0.0.1:{free_port()}", "token") as client:
        with pytest.raises(NetworkError, match="cannot reach"):
            client.sync()
        assert client.participate().status == "offline"
        assert client.recommend() == []


def test_a_stalled_server_blocks_neither_ranking_nor_closing(state, address):
    called, release = threading.Event(), threading.Event()
    with relaying(address) as relay, device(state, relay.address, timeout=3000) as client:
        client.sync()
        relay.look = lambda notice: (called.set(), release.wait(), notice)[2]
        try:
            client.start(every=1)
            assert called.wait(30)
            feed = client.recommend(5)
            client.record(feed, feed[:1])
            client.close()
            with device(state, relay.address, "hasty", timeout=0.1) as hasty:
                assert "Deadline" in hasty.participate().reason
        finally:
            release.set()
    assert client.clicks == [feed[0].id]


def test_devices_in_the_background_train_until_their_budget_is_spent(state):
    with serving(state.folder, rounds=2) as address:
        clients = devices(state, address)
        for client in clients:
            client.start(every=0.2)
        wait_until(lambda: all(client.model_version == 2 for client in clients), 60, "two rounds")
        for client in clients:
            client.close()
            assert (client.budget.rounds, client.budget.spent) == (2, pytest.approx(2, abs=1e-3))


def test_the_background_backs_off_while_the_server_is_away(tmp_path, monkeypatch):
    monkeypatch.setattr("fednews.client.federation.connection.TRIES", 1)
    client, pauses = Client.open(tmp_path / "a.db", f"127.0.0.1:{free_port()}"), []
    client._connection.closed.wait = lambda seconds: pauses.append(seconds) or len(pauses) == 6
    client.start(every=100)
    client._background.join()
    np.testing.assert_allclose(pauses, [200, 400, 800, 1600, 1600, 1600], rtol=0.25)


def test_forgetting_and_retention_leave_no_trace_in_the_file(tmp_path, monkeypatch):
    path = tmp_path / "a.db"
    client = Client.open(path, policy=Policy(retention_days=7))
    assert path.stat().st_mode & 0o777 == 0o600
    client.record(["old-secret", "other"], ["old-secret"])
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert client.clicks == []
    client = Client.open(path, policy=client.policy)
    assert b"old-secret" not in path.read_bytes()
    client.record(["new-secret", "other"], ["new-secret"])
    assert b"new-secret" in path.read_bytes()
    client.forget()
    assert b"new-secret" not in path.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_clicks_on_one_feed_are_one_impression(state, client, address):
    feed = client.recommend(5)
    for clicked in ([], feed[:1], feed[1:2], feed[:1]):
        client.record(feed, clicked)
    with device(state, address, "twin") as twin:
        twin.sync()
        twin.record([article.id for article in feed], feed[:2])
        assert twin.clicks == client.clicks
        np.testing.assert_array_equal(vector_of(twin), vector_of(client))


def test_a_reader_who_opts_out_keeps_the_feed_and_is_never_named(state, address, tmp_path):
    with Client.open(tmp_path / "device.db") as earlier:
        earlier.training = False
    with relaying(address) as relay, device(state, relay.address) as client:
        assert "opted out" in client.participate().reason
        assert len(client.recommend(5)) == 5
        assert {method for method, _ in relay.sent} == {"Look", "Fetch"}


def test_articles_come_and_go_but_a_history_keeps_its_vectors(state, client, tmp_path):
    browse(client, 3)
    before, files = vector_of(client), client._current().files
    new = Article("new", "Sourdough bread", "hobbies", "https://news.example/1")
    articles.add(state, [new])
    sync_until(client, lambda: client.recommend(1, among=["new"]))
    assert len(client._current().files - files) == 3  # manifest, last bundle and its details
    articles.add(state, [replace(new, title="Sourdough bread, corrected")])
    sync_until(client, lambda: "corrected" in client.recommend(1, among=["new"])[0].title)

    articles.retire(state, [a.id for a in catalogue_of(state) if a.id != "new"])
    sync_until(client, lambda: len(client.recommend(5)) == 1)
    with Client.open(tmp_path / "device.db") as restarted:
        assert (restarted._current().catalogue.find(client.clicks) == -1).all()
        np.testing.assert_array_equal(vector_of(restarted), before)
        restarted.forget()
    with closing(sqlite3.connect(tmp_path / "device.db")) as db:
        assert db.execute("SELECT count() FROM kept").fetchone() == (0,)


def test_a_damaged_download_or_stored_file_is_never_used(state, address, tmp_path, monkeypatch):
    monkeypatch.setattr("fednews.client.federation.connection.FIRST_PAUSE", 0.01)
    with relaying(address) as relay, device(state, relay.address) as client:
        relay.fetch = lambda content: content[:-1] if len(content) > 10_000 else content
        with pytest.raises(NetworkError, match="damaged"):
            client.sync()
        assert client.recommend() == []
        relay.fetch = lambda content: content
        browse(client, 1)
        feed = client.recommend()
    with closing(sqlite3.connect(tmp_path / "device.db")) as db, db:
        db.execute("UPDATE files SET content = x'00'")
    with Client.open(tmp_path / "device.db", address) as client:
        client.sync()
        assert client.recommend() == feed


def test_any_web_server_can_mirror_the_files(state, client, address):
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=state.folder / "files"
    )
    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web,
        relaying(address) as relay,
    ):
        threading.Thread(target=web.serve_forever).start()
        try:
            mirrored = device(
                state, relay.address, "b", files=f"http://127.0.0.1:{web.server_port}"
            )
            mirrored.sync()
        finally:
            web.shutdown()
    assert mirrored.recommend() == client.recommend()
    assert "Fetch" not in dict(relay.sent)


def test_a_full_disk_loses_nothing_and_sends_nothing(state, address, tmp_path):
    program = """
import resource, sys
from fednews.client import Client, Policy, StorageError
client = Client.open(sys.argv[1], sys.argv[2], policy=Policy(min_cohort=4, compute_seconds=0.01))
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
try:
    client.record(["a"], ["a"])
except StorageError:
    print("refused", len(client.recommend(5)), client.participate().status)
"""
    with relaying(address) as relay, device(state, relay.address) as client:
        browse(client, 2)
        relay.invite(wire.decode_mechanism(client._connection.look().offer.mechanism))
        command = [sys.executable, "-c", program, tmp_path / "device.db", relay.address]
        assert subprocess.check_output(command, text=True) == "refused 5 refused\n"
        assert [method for method, _ in relay.sent].count("Participate") == 1  # the join alone
        assert (len(client.clicks), client.budget.rounds) == (2, 0)


def test_bad_input_is_named_and_changes_nothing(tmp_path):
    client = Client.open(tmp_path / "a.db")
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for name, statements in [("other", "CREATE TABLE t (x)"), ("a2", "PRAGMA user_version = 99")]:
        if name == "a2":
            Client.open(tmp_path / name)
        with closing(sqlite3.connect(tmp_path / name)) as db:
            db.execute(statements)
    for call, cause in [
        (lambda: client.record("N1"), "a list of articles"),
        (lambda: client.record(["N1"], ["N2"]), "among those shown"),
        (lambda: client.record([1, 2]), "must be text"),
        (lambda: client.record(map(str, range(10_001))), "10,000"),
        (lambda: client.recommend(diversity=2), "from 0 to 1"),
        (client.sync, "without a server"),
        (lambda: Client.open(tmp_path / "b.db", "news.example"), "a host and a port"),
        (lambda: Client.open(tmp_path / "b.db", "a:1", files="http://cdn.example"), "https"),
        (lambda: Client.open(tmp_path / "other"), "another program's database"),
        (lambda: Client.open(tmp_path / "a2"), "has format 99"),
        (lambda: replace(POLICY, renew_days=0), "renew_days"),
        (lambda: Policy(epsilon=float("nan")), "epsilon"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    with pytest.raises(StorageError, match="not a database"):
        Client.open(tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 20
    assert client.clicks == []
    assert not (tmp_path / "b.db").exists()
