"""Who may call a server: origins, proxies, open enrolment and signed tokens."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from fednews.client import Client
from fednews.server.service import roster
from fednews.server.service.access_options import AccessOptions
from fednews.server.service.endpoint import Endpoint
from fednews.server.service.gateway.callers import caller, read_proxies
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.errors import InputError, RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.tokens import sign_token
from local_gateway import serving
from local_helper import HTTP

SITE = "https://news.example"
MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture(scope="module")
def site(founded, tmp_path_factory):
    """The status of an open site's server, which takes this machine for its proxy."""
    folder = shutil.copytree(founded, tmp_path_factory.mktemp("site") / "state")
    endpoint = Endpoint("127.0.0.1:0", behind_proxy=True, proxies="127.0.0.1")
    limits = {"enrolments_per_address": 2, "enrolments_per_hour": 9}
    with serving(folder, endpoint=endpoint, origins=[SITE], open_enrolment=True, **limits):
        yield status(State.open(folder))


def enrolment(token="", identity=None):
    return pb.Enrolment(token=token, identity=identity or os.urandom(32)).SerializeToString()


def enrol(site, address, content=None, **headers):
    headers["x-forwarded-for"] = address
    url = f"{site['http_at']}/v1/enrolments"
    return HTTP.post(url, content=content or enrolment(), headers=headers)


def test_a_listed_origin_may_read_and_post(site):
    notice = HTTP.get(f"{site['http_at']}/v1/notice", headers={"origin": SITE})
    name = pb.Notice.FromString(notice.content).manifest.hex()
    file = HTTP.get(f"{site['http_at']}/v1/files/{name}", headers={"origin": SITE})
    refusal = enrol(site, "192.0.2.1", enrolment("wrong"), origin=SITE)
    asking = {"origin": SITE, "access-control-request-method": "POST"}
    asking["access-control-request-headers"] = "content-type"
    preflight = HTTP.options(f"{site['http_at']}/v1/uploads", headers=asking)
    answers = [notice, file, refusal, preflight]
    assert [answer.status_code for answer in answers] == [200, 200, 401, 200]
    assert preflight.headers["access-control-max-age"] == "86400"
    for answer in answers:
        assert answer.headers["access-control-allow-origin"] == SITE
        assert answer.headers["vary"] == "Origin"
        assert not {"access-control-allow-credentials", "set-cookie"} & set(answer.headers)


def test_another_origin_can_neither_read_nor_enrol(site):
    other = "https://news.example.other.example"
    reading = HTTP.get(f"{site['http_at']}/v1/notice", headers={"origin": other})
    for answer in (reading, enrol(site, "192.0.2.1", origin=other)):
        assert answer.status_code == 403
        assert "access-control-allow-origin" not in answer.headers


def test_caches_are_told_what_they_may_keep(site):
    notice = HTTP.get(f"{site['http_at']}/v1/files/notice")
    name = pb.Notice.FromString(notice.content).model.hex()
    lifetimes = {"notice": 5, "files/notice": 60, f"files/{name}": 31536000}
    for path, seconds in lifetimes.items():
        first = HTTP.get(f"{site['http_at']}/v1/{path}")
        assert first.headers["cache-control"].startswith(f"public, max-age={seconds}")
        assert first.headers["vary"] == "Origin"
        again = HTTP.get(first.url, headers={"if-none-match": f"W/{first.headers['etag']}"})
        assert (again.status_code, again.content) == (304, b"")
        assert HTTP.get(first.url, headers={"if-none-match": '"old"'}).content == first.content
    missing = HTTP.get(f"{site['http_at']}/v1/files/{'0' * 64}")
    assert (missing.status_code, missing.headers["cache-control"]) == (404, "no-store")
    assert HTTP.get(f"{site['http_at']}/health").text == "ok"


def test_open_enrolment_is_limited_by_address_and_overall(site, tmp_path):
    known = enrolment()
    assert enrol(site, "2001:db8::1", known).status_code == 200
    assert enrol(site, "2001:db8::2").status_code == 200
    assert "limit of 2 new devices" in enrol(site, "2001:db8::3").text  # the same /64
    assert enrol(site, "2001:db8::1", known).status_code == 200  # it is no new device
    with grpc.insecure_channel(site["serving_at"]) as channel:
        call = channel.unary_unary(f"/{calls.SERVICE}/Enrol")
        with pytest.raises(grpc.RpcError, match="limit of 2 new devices"):
            call(enrolment(), metadata=[("x-forwarded-for", "2001:db8::4")])
    for name in "ab":
        with Client.open(tmp_path / name, site["serving_at"], token="open") as client:
            client.sync()
    answers = [enrol(site, f"198.51.100.{number}") for number in range(6)]
    assert [answer.status_code for answer in answers] == [200] * 5 + [429]
    assert "limit of 9 new devices" in answers[-1].text


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        ("192.0.2.9:80", ["198.51.100.1"], "192.0.2.9"),  # it is no proxy
        ("10.0.0.1", ["203.0.113.5, 198.51.100.1"], "198.51.100.1"),  # the device wrote the first
        ("10.0.0.1", ["198.51.100.1:4000", "10.0.0.2"], "198.51.100.1"),
        ("10.0.0.1", ["unknown"], "10.0.0.1"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("[::ffff:10.0.0.1]:80", ["[2001:db8:0:1::7]:80"], "2001:db8:0:1::/64"),
    ],
)
def test_only_named_proxies_say_who_is_calling(peer, forwarded_for, expected):
    assert caller(peer, forwarded_for, read_proxies("10.0.0.0/8")) == expected


def test_a_proxy_is_an_explicit_choice():
    with pytest.raises(InputError, match="or set behind_proxy"):
        Endpoint("0.0.0.0:1")
    with pytest.raises(InputError, match="has behind_proxy set"):
        Endpoint(proxies="10.0.0.1")
    with pytest.raises(InputError, match="must be IP addresses"):
        Endpoint(behind_proxy=True, proxies="nginx")
    assert not Endpoint("0.0.0.0:1", behind_proxy=True).trusted_proxies


def test_origins_are_read_as_browsers_send_them():
    given = "HTTPS://News.Example:443/, http://localhost:5173 https://bücher.example"
    expected = [SITE, "http://localhost:5173", "https://xn--bcher-kva.example"]
    assert AccessOptions.resolve(origins=given).allowed_origins == expected
    for wrong in ("news.example", f"{SITE}/front", "https://*.example"):
        with pytest.raises(InputError, match="a scheme and a host alone"):
            AccessOptions.resolve(origins=wrong)


def test_an_account_enrols_no_more_devices_than_its_tokens_state(state):
    key = roster.token_key(state)
    first, second, third = (os.urandom(32) for _ in range(3))
    roster.enrol(state, sign_token(key, "a.reader"), first)
    roster.enrol(state, sign_token(key, "a.reader", lifetime=60), first)
    with pytest.raises(RefusalError, match="limit of devices, which is 1"):
        roster.enrol(state, sign_token(key, "a.reader", lifetime=90), second)
    assert not roster.is_enrolled(state, second)
    roster.enrol(state, sign_token(key, "a.reader", devices=2), second)
    roster.enrol(state, sign_token(key, "lectrice à Genève"), third)
    assert status(state)["devices_enrolled"] == 3
    assert b"a.reader" not in state.database.path.read_bytes()


def test_changed_expired_and_revoked_tokens_are_refused(state, fednews, monkeypatch):
    def print_key(*flags):
        return fednews("token-key", "--state", state.folder, *flags)

    def refused(token, reason):
        with pytest.raises(RefusalError, match=reason):
            roster.enrol(state, token, os.urandom(32))

    old = print_key()
    assert print_key() == old
    refused(sign_token(old, "a").replace(".1.a.", ".9.a."), "not signed with a key")
    refused("v1.nonsense", "must be v1.EXPIRES")
    new = print_key("--rotate")
    roster.enrol(state, sign_token(old, "a"), os.urandom(32))
    assert print_key("--revoke-old") == new != old
    refused(sign_token(old, "b"), "not signed with a key")
    token = sign_token(new, "b", lifetime=60)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    refused(token, "has expired")
    assert status(state)["devices_enrolled"] == 1


@pytest.mark.parametrize(("program", "language"), [("node", "js"), ("bash", "bash")])
def test_the_manuals_recipes_make_tokens(state, program, language):
    if not (shutil.which(program) and shutil.which("openssl")):
        pytest.skip(f"needs {program} and openssl")
    [recipe] = re.findall(f"```{language}\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    command = [program]
    if program == "node":
        command.append("--input-type=module")
        recipe += 'console.log(signToken(process.env.KEY, "reader-17"));'
    environment = os.environ | {"KEY": roster.token_key(state)}
    token = subprocess.check_output(command, input=recipe, env=environment, text=True)
    roster.enrol(state, token.strip(), os.urandom(32))
    assert status(state)["devices_enrolled"] == 1
