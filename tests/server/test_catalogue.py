"""Keeping a catalogue up to date: following a feed, retiring by age, and editors' commands."""

import gzip
import http.server
import json
import shutil
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fednews.client import Article, InputError, NetworkError
from fednews.server.service import articles, following, upkeep, versions
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State, stored_settings
from fednews.server.text.encoding_cache import Encoding, EncodingCache

DAY = 86_400


@pytest.fixture
def state(tmp_path):
    return State.open(tmp_path / "state", create=True)


@pytest.fixture
def wait(monkeypatch):
    """Return a function that moves the clock on."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


@pytest.fixture
def site():
    """A publisher's site. Its `answer` gives the status, the headers and the body's parts."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.headers)
            status, headers, parts = site.answer(self)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            for part in parts:
                self.wfile.write(part)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.requests, site.url = [], f"http://127.0.0.1:{site.server_port}/feed?key=private"
        site.handle_error = lambda *_: None
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        site.shutdown()


def rss(*titles):
    items = "".join(
        f"<item><guid>{i}</guid><title>{t}</title></item>" for i, t in enumerate(titles)
    )
    return f'<rss version="2.0"><channel>{items}</channel></rss>'.encode()


def titles(state, condition="standing = 'live'"):
    with state.database.reading() as db:
        return [article.title for article in articles.select(db, condition)]


def test_a_feed_is_asked_for_changes_on_time_and_a_failure_lasts_until_it_works(state, site, wait):
    site.answer = lambda _: (200, {"ETag": '"1"', "Last-Modified": "then"}, [rss("Rye")])
    step = upkeep.jobs(state, ServiceSettings(follow=site.url))["Following the feed"]
    step()
    assert (titles(state), len(site.requests)) == (["Rye"], 1)

    site.answer = lambda _: (304, {}, [])
    wait(301)
    step()
    asked = site.requests[1]
    assert (asked["If-None-Match"], asked["If-Modified-Since"]) == ('"1"', "then")

    site.answer = lambda _: (200, {"ETag": '"2"'}, [rss("Rye bread", "Oats")[:-20]])
    wait(301)
    for _ in range(2):
        with pytest.raises(InputError, match=r"^http://127.0.0.1:\d+/feed is not a whole RSS"):
            step()
    assert (titles(state), len(site.requests)) == (["Rye"], 3)

    site.answer = lambda _: (200, {"ETag": '"2"'}, [rss("Rye bread", "Oats")])
    wait(61)
    step()
    assert site.requests[-1]["If-None-Match"] == '"1"'
    assert titles(state) == ["Rye bread", "Oats"]


def dripping():
    for _ in range(100):
        time.sleep(0.05)
        yield b" "


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: (503, {}, []), "status 503"),
        (lambda _: (200, {"Content-Encoding": "gzip"}, [gzip.compress(bytes(9999))]), "over 1,000"),
        (lambda _: (200, {}, dripping()), "took over 2 seconds"),
        (lambda _: (302, {"Location": "/again"}, []), "redirects more than 5"),
        (
            lambda r: (302, {"Location": f"http://localhost:{r.server.server_port}"}, []),
            "another site",
        ),
    ],
)
def test_a_download_has_limits(site, monkeypatch, answer, cause):
    monkeypatch.setattr(following, "MAX_BYTES", 1000)
    monkeypatch.setattr(following, "MAX_SECONDS", 2)
    site.answer = answer
    with pytest.raises((InputError, NetworkError), match=cause) as caught:
        following.download(site.url, {})
    assert "private" not in str(caught.value)


def test_a_followed_table_is_read_again_when_it_changes(state, tmp_path, wait):
    path = tmp_path / "news.csv"
    path.write_text("id,title\n1,Rye\n")
    step = upkeep.jobs(state, ServiceSettings(follow=path))["Following the feed"]
    articles.retire(state, ["1"])
    path.write_text("id,title\n1,Rye\n2,Oats\n")
    wait(301)
    step()
    assert titles(state) == ["Oats"]


def test_old_articles_retire_once_replaced_and_their_rows_level_off(state, wait):
    retire = upkeep.jobs(state, ServiceSettings(keep_articles=10))["Retiring old articles"]
    long_ago = datetime(2019, 11, 9, tzinfo=UTC)
    articles.add(state, [Article(f"a{i}", "Archive", published=long_ago) for i in range(20)])
    articles.retire(state, ["a0"])
    wait(DAY)
    articles.add(state, [Article("one", "One more")])
    retire()
    assert len(titles(state)) == 20

    cache = EncodingCache("any-encoder")
    cache.put(dict.fromkeys(["Archive", "Of another catalogue"], Encoding(bytes(4), 1, True)))

    rows = []
    for day in range(100):
        wait(DAY)
        articles.add(state, [Article(f"day-{day}", "News")])
        retire()
        with state.database.writing() as db:  # as the publisher would, in time
            db.execute("UPDATE articles SET standing = 'gone' WHERE standing = 'retired'")
        rows.append(len(titles(state, "1")))
    assert titles(state) == ["News"] * 30
    assert rows[-1] == rows[-20] < 70
    assert list(cache.get(["Archive", "Of another catalogue"])) == ["Of another catalogue"]
    assert articles.add(state, [Article("a0", "Archive")])["still_retired"] == 1
    wait(60 * DAY)
    retire()
    assert len(titles(state)) == 10


def test_old_models_are_deleted_but_not_the_published_one_nor_any_base(state, wait):
    tidy = upkeep.jobs(state, ServiceSettings(keep_versions=2))["Retiring old articles"]
    for number, base in enumerate([0, 0, 0, 3, 3, 3, 3]):
        state.model(number).mkdir(parents=True)
        with state.database.writing() as db:
            version = versions.Version(number, 0, base, number, 1, b"", time.time())
            version.add(db, versions.Version.current(db))

    def kept_after_going_back_to(number):
        versions.roll_back(state, number)
        wait(DAY)
        tidy()
        return [number for number in range(7) if state.model(number).exists()]

    assert kept_after_going_back_to(1) == [0, 1, 3, 5, 6]
    assert kept_after_going_back_to(5) == [3, 5, 6]
    with pytest.raises(InputError, match="version 1 has been deleted"):
        versions.roll_back(state, 1)


def test_a_server_of_the_first_release_retires_nothing_until_it_is_told_to(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/0.3.0/state", tmp_path / "old")
    with State.open(folder).database.reading() as db:
        assert stored_settings(db).retire_after == "never"
        assert stored_settings(db).keep_versions == 0


def test_editors_commands(state, fednews, tmp_path):
    def run(*words, status=0):
        output = fednews("articles", *words, "--state", state.folder, "--json", status=status)
        return output if status else json.loads(output)

    news, views = tmp_path / "news.csv", tmp_path / "views.csv"
    news.write_text("id,title,url\n1,Rye,https://news.example/rye\n2,Oats,\n")
    views.write_text('url,Views\nhttps://news.example/rye,"1,200"\nhttps://news.example/,9\n')
    assert run("add", news, "--embargo", "1h")["embargoed"] == 2
    run("release", "1")
    assert titles(state) == ["Rye"]
    assert run("pin", "1", "--until", "2099-03-04T09:00+01:00")["until"].endswith("08:00:00+00:00")
    run("boost", "2", "--until", "6h", "--by", "-2")
    assert run("popularity", views) == {"set": 1, "unknown": 1}
    listed = [(each["kind"], each["id"], each.get("value")) for each in run("choices")["choices"]]
    assert listed == [
        ("boost", "2", -2),
        ("embargo", "2", None),
        ("pin", "1", None),
        ("popularity", "1", 1200),
    ]
    assert run("clear", "1") == {"cleared": 2}
    assert run("embargo", "1", "--until", "1h")["story"] == "withdrawn"
    assert titles(state) == []
    assert "time zone" in run("pin", "1", "--until", "2099-03-04 09:00", status=2)
    assert "already passed" in run("pin", "1", "--until", "2020-03-04T09:00Z", status=2)
    assert "has the id '3'" in run("pin", "3", "--until", "1h", status=2)
