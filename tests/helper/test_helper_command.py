import logging
import re
import subprocess
import sys

import httpx
import pytest

from fednews.helper.state import DATABASE, SIGNING_KEY
from fednews.server.service.uploads.helper_link import HelperLink
from fednews.shared.errors import InputError, NetworkError
from fednews.shared.uploads.sealing import leader_key
from fednews.simulations.cluster.credentials import create
from local_gateway import FEDNEWS
from local_helper import helping


def test_one_command_prints_the_key_and_then_the_address(tmp_path):
    command = [FEDNEWS, "helper", "--state", tmp_path / "new", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        key, address = process.stdout.readline(), process.stdout.readline()
        try:
            assert re.fullmatch(r"Public key: [0-9a-f]{64}\n", key)
            assert httpx.get(address.removeprefix("Serving at ").strip() + "/health").text == "ok"
        finally:
            process.terminate()
    assert process.returncode == 0
    files = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "new").iterdir()}
    assert files == {DATABASE: 0o600, SIGNING_KEY: 0o600}


def test_it_needs_nothing_but_the_light_package():
    code = "import sys, fednews.helper.command; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"torch", "flwr", "pydantic", "typer", "httpx", "fednews.server", "fednews.simulations"}
    assert not heavy & set(loaded)


def test_only_its_leader_may_call_and_only_over_tls(tmp_path):
    create(tmp_path / "keys", 0, "127.0.0.1", 1, 2)
    keys = tmp_path / "keys" / "server"
    tls = {"certificate": keys / "server.pem", "key": keys / "server.key"}
    with helping(tmp_path / "helper", leader=leader_key("ours").hex(), **tls) as helper:
        assert helper.url.startswith("https://")
        with pytest.raises(NetworkError, match=f"--leader {leader_key('theirs').hex()}"):
            HelperLink(helper.url, "theirs", keys / "authority.pem").keys()
        with pytest.raises(NetworkError, match="CERTIFICATE_VERIFY_FAILED"):
            HelperLink(helper.url, "ours", None).keys()
        found = HelperLink(helper.url, "ours", keys / "authority.pem").keys()
        assert found.signing_key.hex() == helper.key
    with (
        pytest.raises(InputError, match="give the leader's key"),
        helping(tmp_path / "open", "0.0.0.0:0", **tls),
    ):
        pass


def test_on_loopback_the_first_leader_is_the_only_one(tmp_path, caplog):
    caplog.set_level(logging.INFO, "fednews")
    with helping(tmp_path, metrics="127.0.0.1:0") as helper:
        assert httpx.post(f"{helper.url}/v1/keys").status_code == 401
        HelperLink(helper.url, "first", None).keys()
        metrics = httpx.get(re.search(r"http://\S+/metrics", caplog.text)[0]).text
        assert 'fednews_helper_requests_total{call="keys",status="401"} 1.0' in metrics
        assert "fednews_helper_open_tasks 0.0" in metrics
    with helping(tmp_path) as helper, pytest.raises(NetworkError, match="another leader"):
        HelperLink(helper.url, "second", None).keys()


def test_bad_input_names_its_cause(tmp_path, fednews, monkeypatch):
    monkeypatch.setattr("fednews.helper.command.as_service", lambda: None)

    def error(*flags):
        return fednews("helper", "--state", tmp_path / "helper", *flags, status=2)

    assert "needs TLS" in error("--listen", "0.0.0.0:0")
    assert "64 hexadecimal digits" in error("--leader", "nobody")
    (tmp_path / "notes.txt").write_text("not a key")
    assert "must be an Ed25519 key" in error("--signing-key", tmp_path / "notes.txt")
    with helping(tmp_path / "helper") as helper:
        assert "already in use" in error("--listen", helper.url.removeprefix("http://"))
    (tmp_path / "helper" / SIGNING_KEY).unlink()
    assert "apps have pinned it" in error()
