"""A copy of the public files on a static host, with the server and without it."""

import functools
import http.server
import os
import shutil
import threading
import time

import pytest

from fednews.client import Client
from fednews.client.federation.connection import Connection
from fednews.shared.errors import NetworkError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from local_flower import free_port, wait_until
from local_gateway import serving


@pytest.fixture
def mirror(founded, tmp_path, monkeypatch):
    """The folder of a static host, and its URL."""
    monkeypatch.setattr("fednews.client.federation.connection.FIRST_PAUSE", 0.01)
    folder = shutil.copytree(founded / "files", tmp_path / "mirror")
    (folder / "notice").touch()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


def test_only_what_is_public_is_among_the_files(mirror):
    folder, _ = mirror
    others = [
        path.name
        for path in folder.iterdir()
        if path.name != calls.file_name(path.read_bytes()).hex()
    ]
    assert others == ["notice"]


@pytest.mark.parametrize("has_server", [True, False])
def test_the_feed_outlives_the_server(mirror, tmp_path, has_server):
    folder, url = mirror
    os.utime(folder / "notice", (1, 1))
    server = f"127.0.0.1:{free_port()}" if has_server else None
    with Client.open(tmp_path / "reader.db", server, "open", files=url) as client:
        client.sync()
        assert len(client.recommend(5)) == 5
        assert client.participate().status == "offline"
        (folder / "notice").write_text("<html>There is no such page</html>")
        with pytest.raises(NetworkError, match="the mirror's notice is damaged"):
            client.sync()


def test_a_mirror_spares_the_server_only_while_it_is_fresh(mirror, state):
    folder, url = mirror
    planted = pb.Notice(version=1, manifest=b"the mirror's", offer=pb.Offer(round=7))
    (folder / "notice").write_bytes(planted.SerializeToString())
    a_minute_ago = time.time() - 60
    os.utime(folder / "notice", (a_minute_ago, a_minute_ago))
    with serving(state.folder) as address:
        connection = Connection(address, None, url, 5)
        assert connection.look(feed_only=True) == pb.Notice(version=1, manifest=b"the mirror's")
        wait_until(lambda: connection.look().HasField("offer"), 30, "the server's offer")
        newest = connection.look(feed_only=True).manifest  # the feed does not go back
        assert newest != planted.manifest

        os.utime(folder / "notice", (1, 1))  # as in a cache that keeps everything for ever
        assert Connection(address, None, url, 5).look(feed_only=True).manifest == newest
        (folder / newest.hex()).unlink(missing_ok=True)
        assert newest in connection.fetch([newest])
    assert connection.look().manifest == newest
    assert not connection.look().HasField("offer")
