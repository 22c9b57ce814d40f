"""Running a server for real: several processes, a standby, backups and settings."""

import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import typer
from filelock import FileLock

from fednews.client import Client, Policy
from fednews.client.federation.connection import Connection
from fednews.helper import command as helper_command
from fednews.server.service import backups, notice_files, roster
from fednews.server.service.endpoint import Endpoint
from fednews.server.service.launch import serve
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.simulations.cli.commands import app
from fednews.simulations.cli.service_settings import VARIABLES
from gateway_scenes import await_status
from local_flower import wait_until
from local_helper import HTTP, leading

# Fails if the command has needed torch.
LIGHT_COMMAND = """
import sys
from fednews.simulations.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


@contextmanager
def extra_gateway(state):
    """Run `fednews gateway` with its settings in the environment, and yield its URL."""
    environment = os.environ | {"FEDNEWS_STATE": str(state.folder), "FEDNEWS_HTTP": "127.0.0.1:0"}
    command = [sys.executable, "-c", LIGHT_COMMAND, "gateway"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


def notice_at(url):
    return pb.Notice.FromString(HTTP.get(f"{url}/v1/notice").content)


def post(url, upload):
    return HTTP.post(f"{url}/v1/uploads", content=upload.SerializeToString()).status_code


def test_a_nonce_and_a_cap_hold_across_processes_and_a_standby_abandons_the_task(state, helper):
    with ExitStack() as running, ThreadPoolExecutor(4) as pool:
        urls = [running.enter_context(extra_gateway(state)) for _ in range(2)]
        with leading(state, helper, population=1000) as first:
            task = first.task()
            wait_until(lambda: notice_at(urls[1]) == first.notice(), 10, "the notice")
            assert not pb.Notice.FromString(notice_files.static_notice(state).read_bytes()).tasks

            upload = first.upload(task)
            assert list(pool.map(post, urls * 2, [upload] * 4)) == [200] * 4
            identity = first.enrolled()
            rivals = [first.upload(task, identity=identity) for _ in range(4)]
            assert sorted(pool.map(post, urls * 2, rivals)) == [200, 403, 403, 403]
            assert "has 2 of" in status(state)["training"]
            under_way, too_late = first.upload(task), first.upload(task)

        # With no server, the feed goes on and nothing is offered. A paid upload is still kept.
        wait_until(lambda: not notice_at(urls[0]).tasks, 10, "the offers to end")
        assert notice_at(urls[0]).manifest
        assert HTTP.get(f"{urls[0]}/health").status_code == 200
        assert post(urls[0], under_way) == 200

        with ExitStack() as restarted:
            assert restarted.enter_context(leading(state, helper)).task() == task
            assert "has 3 of" in status(state)["training"]
            standby = leading(state, helper, standby=True, open_enrolment=True)
            taking_over = pool.submit(running.enter_context, standby)
            with pytest.raises(TimeoutError):
                taking_over.result(0.5)
        assert taking_over.result(60).task() != task
        assert post(urls[1], too_late) == 410
        assert "has 0 of" in status(state)["training"]

        def enrols_openly():
            content = pb.Enrolment(identity=bytes(32)).SerializeToString()
            return HTTP.post(f"{urls[0]}/v1/enrolments", content=content).is_success

        wait_until(enrols_openly, 10, "the standby's options")


def test_offers_end_when_the_server_stops_renewing_them(state):
    notice = pb.Notice(version=1, manifest=b"m", offer=pb.Offer(round=3))
    notice_files.store_notice(state, notice)
    assert notice_files.stored_notice(state) == notice
    os.utime(state.folder / "live-notice", (0, 0))  # as after a crash
    assert notice_files.stored_notice(state) == pb.Notice(version=1, manifest=b"m")


def test_a_standby_refuses_bad_options_before_it_waits(state):
    with FileLock(state.lock), pytest.raises(InputError, match="can no longer change"):
        serve(state.folder, standby=True, max_history=7)


def test_a_new_folder_needs_a_catalogue_or_a_feed_to_follow(tmp_path):
    endpoint = Endpoint("127.0.0.1:0")
    with pytest.raises(InputError, match="or a feed to follow"):
        serve(tmp_path / "new", endpoint=endpoint)
    with pytest.raises(InputError, match=r"feed\.xml is not a file"):  # so it looked there
        serve(tmp_path / "new", endpoint=endpoint, follow=tmp_path / "feed.xml")


def test_a_restored_server_releases_no_task_twice(state, helper, fednews, tmp_path, monkeypatch):
    monkeypatch.setattr("fednews.server.service.running.VERIFY_SECONDS", 0.1)
    monkeypatch.setattr("fednews.server.service.uploads.store.grace_seconds", lambda _: 0.2)
    monkeypatch.setattr("fednews.server.service.troubles.RETRY_SECONDS", 0.2)
    used, unused = roster.issue_tokens(state, 2)
    roster.enrol(state, used, os.urandom(32))
    key = roster.token_key(state)
    with leading(state, helper, population=2) as old:
        task = old.task()
        uploads = [old.upload(task) for _ in range(2)]
        assert old.post(uploads[0]).is_success
        backup = Path(fednews("backup", "--state", state.folder, "--out", tmp_path).strip())
        forgotten = old.enrolled()
        with pytest.raises(RefusalError, match="no open enrolment"):
            Connection(old.url, None, None, 10).enrol("open", os.urandom(32))
        assert old.post(uploads[1]).is_success
        await_status(state, "rounds_closed", 1)

    assert backup.stat().st_mode & 0o777 == 0o600
    with zipfile.ZipFile(backup) as archive:
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert tops == {"backup.json", "state.db", "models", "files"}
    fednews("restore", "--from", backup, "--state", tmp_path / "restored")
    restored = State.open(tmp_path / "restored")
    assert status(restored)["devices_enrolled"] == 3
    assert roster.token_key(restored) == key
    with pytest.raises(RefusalError, match="used by another device"):
        roster.enrol(restored, used, os.urandom(32))

    with leading(restored, helper) as new:
        fresh = new.task()
        assert fresh.id != task.id
        assert [new.post(upload).status_code for upload in uploads] == [410, 410]
        # A device that the backup does not know enrols again, and its upload is not lost.
        connection = Connection(new.url, None, None, 10)
        identity = forgotten.public_key().public_bytes_raw()
        connection.enrolment = pb.Enrolment(token=unused, identity=identity)
        connection.submit(new.upload(fresh, identity=forgotten), "training")
        policy = Policy(helper=helper.key, compute_seconds=0.5)
        [token] = roster.issue_tokens(restored, 1)
        with Client.open(tmp_path / "reader.db", new.url, token, policy) as client:
            assert client.participate().status == "contributed"
        await_status(restored, "rounds_closed", 1)
    with restored.database.reading() as db:
        assert db.execute("SELECT task, devices FROM cohorts").fetchall() == [(fresh.id, 2)]


def test_bad_backups_and_restores_change_nothing(state, tmp_path, monkeypatch):
    backup = backups.back_up(state.folder, tmp_path / "a.zip")
    whole = backup.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        backups.back_up(state.folder, backup)
    with pytest.raises(InputError, match="inside the state folder"):
        backups.back_up(state.folder, state.folder / "files")
    with pytest.raises(InputError, match="already exists"):
        backups.restore(backup, state.folder)

    middle = whole.index(next(state.model(0).iterdir()).read_bytes()) + 20
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content in (whole[:-100], flipped, b""):
        (tmp_path / "b.zip").write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            backups.restore(tmp_path / "b.zip", tmp_path / "new")
    monkeypatch.setattr(backups, "FORMAT", 0)
    with pytest.raises(InputError, match="has format 1; upgrade"):
        backups.restore(backup, tmp_path / "new")
    state.model(0).rename(state.model(9))
    with pytest.raises(InputError, match="the current model needs it"):
        backups.back_up(state.folder, backup, overwrite=True)
    assert backup.read_bytes() == whole
    assert {path.name for path in tmp_path.iterdir()} == {"state", "a.zip", "b.zip"}


@pytest.fixture
def settings_of_serve(fednews, monkeypatch):
    """Run `fednews serve` up to the server's start, and return what it would start with."""
    found = []

    def record(folder, articles, endpoint, *, config, standby, **more):
        options = {name: more[name] for name in more.keys() & ServiceSettings.model_fields}
        found[:] = str(folder), endpoint, standby, ServiceSettings.over({}, config, options)

    monkeypatch.setattr("fednews.server.service.launch.serve", record)
    monkeypatch.setattr("fednews.simulations.cli.server_commands.as_service", lambda: None)
    return lambda *flags: [fednews("serve", *flags), *found][1:]


def test_flags_win_over_variables_and_those_over_the_file(
    settings_of_serve, tmp_path, monkeypatch, caplog
):
    file = tmp_path / "server.toml"
    lines = ['state = "here"', 'listen = "127.0.0.1:1"', 'http = "127.0.0.1:2"', "rounds = 5"]
    lines += ["behind-proxy = true", 'proxies = ["10.0.0.1", "10.0.0.2"]', "population = 300"]
    lines += ['metrics = "127.0.0.1:3"', 'origins = ["https://news.example"]', "epsilon = 1"]
    file.write_text("\n".join(lines), "utf-16")
    variables = {"CONFIG": file, "HTTP": "127.0.0.1:20", "METRICS": "127.0.0.1:30", "LISTEN": ""}
    variables |= {"POPULATION": 400, "ROUNDS": 6, "STANDBY": "yes", "EPSILOM": 9}
    for name, value in variables.items():
        monkeypatch.setenv(f"FEDNEWS_{name}", str(value))
    folder, endpoint, standby, settings = settings_of_serve("--metrics=127.0.0.1:300", "--rounds=7")
    assert (folder, standby) == ("here", True)
    addresses = endpoint.listen, endpoint.http, endpoint.metrics
    assert addresses == ("127.0.0.1:1", "127.0.0.1:20", "127.0.0.1:300")
    assert len(endpoint.trusted_proxies) == 2
    assert Endpoint.in_file(file).trusted_proxies == endpoint.trusted_proxies
    assert (settings.epsilon, settings.population, settings.rounds) == (1, 400, 7)
    assert settings.origins == "https://news.example"
    assert "FEDNEWS_EPSILOM is ignored; did you mean FEDNEWS_EPSILON?" in caplog.text


def test_a_wrong_setting_is_named_with_its_source(fednews, tmp_path, monkeypatch):
    file = tmp_path / "server.toml"
    file.write_text('lisen = "127.0.0.1:1"')
    assert "did you mean 'listen'" in fednews("status", "--config", file, status=2)
    file.write_text('standby = "perhaps"')
    assert f"{file}: standby" in fednews("serve", "--config", file, status=2)
    monkeypatch.setenv("FEDNEWS_POPULATION", "many")
    assert "FEDNEWS_POPULATION" in fednews("serve", "--state", tmp_path / "new", status=2)


def test_every_flag_of_serve_has_a_variable_of_its_own():
    flags = typer.main.get_command(app).commands["serve"].params
    assert [flag.name for flag in flags if not flag.envvar] == []
    taken = {helper_command.PREFIX + name.upper() for name in helper_command.SETTINGS}
    taken |= {"FEDNEWS_CACHE", "FEDNEWS_MIND", "FEDNEWS_VDAF"}
    assert not taken & set(VARIABLES.values())


def test_the_helpers_settings_come_from_the_same_three_places(fednews, tmp_path, monkeypatch):
    file = tmp_path / "helper.toml"
    lines = [f"state = '{tmp_path}/helper'", "listen = '127.0.0.1:1'", "behind-proxy = true"]
    file.write_text("\n".join([*lines, "metrics = '127.0.0.1:2'"]), "utf-8-sig")
    monkeypatch.setitem(sys.modules, "chardet", None)  # as in the light package
    monkeypatch.setenv("FEDNEWS_HELPER_CONFIG", str(file))
    monkeypatch.setenv("FEDNEWS_HELPER_LISTEN", "127.0.0.1:10")
    monkeypatch.setenv("FEDNEWS_HELPER_METRICS", "127.0.0.1:20")
    monkeypatch.setenv("FEDNEWS_STATE", "the leader's")
    monkeypatch.setattr(helper_command, "as_service", lambda: None)
    assert "through a proxy, so give the leader's key" in fednews("helper", status=2)

    found = {}
    monkeypatch.setattr(helper_command, "serve", lambda at, **more: found.update(more, at=at))
    fednews("helper", "--metrics", "127.0.0.1:200")
    assert (found["listen"], found["metrics"]) == ("127.0.0.1:10", "127.0.0.1:200")
    assert (found["at"], found["behind_proxy"]) == (tmp_path / "helper", True)
    monkeypatch.setenv("FEDNEWS_HELPER_BEHIND_PROXY", "perhaps")
    assert "FEDNEWS_HELPER_BEHIND_PROXY is 'perhaps'" in fednews("helper", status=2)
