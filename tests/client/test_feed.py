"""What apps and editors do with a feed, against one real server."""

import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from fednews.client import Article, Client, InputError
from fednews.client.feed.history import History
from fednews.server.service import articles, editorial
from fednews.server.service.state import State
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import decode_bundle
from fednews.shared.gateway.signals import Trends
from gateway_scenes import device, vector_of
from local_flower import wait_until
from local_gateway import serving

NOW = datetime.now(UTC)
OLD = Article(
    "old",
    "Harbour bridge reopens",
    "Local",
    published=NOW - timedelta(days=9),
    summary="It took two years.",
    image="https://news.example/bridge.jpg",
    extra={"author": "The city desk"},
)


@pytest.fixture(scope="module")
def server(founded, tmp_path_factory):
    state = State.open(shutil.copytree(founded, tmp_path_factory.mktemp("feed") / "state"))
    with serving(state.folder, [OLD]) as address:
        yield state, address


@pytest.fixture
def state(server):
    return server[0]


@pytest.fixture
def client(server, tmp_path):
    with device(*server, tmp_path.name) as client:
        client.sync()
        yield client


def ids(feed):
    return [article.id for article in feed]


def sync_until(client, condition):
    wait_until(lambda: client.sync() or condition(), 60, "the server to publish")


def first_feed(state, client):
    name = client._connection.look().first_feed
    return pb.FirstFeed.FromString(state.file(name).read_bytes()).stories


def test_details_reach_the_app_and_leave_comparison_as_it_was(client):
    [got] = client.recommend(1, among=["old"])
    assert (got.summary, got.image, got.extra) == (OLD.summary, OLD.image, OLD.extra)
    assert {got} == {Article(got.id, got.title, got.category, got.url, got.published)}


def test_eight_showings_sink_a_feed_but_clicks_on_it_do_not(client):
    feed = client.recommend(10)
    client.record(feed)
    for article in feed[:7]:
        client.record(feed, [article])
    with client._store.reading() as db:
        assert set(History(db, 90).showings().values()) == {1}
    client.forget()
    for _ in range(8):
        client.record(feed)
    assert not set(feed) & set(client.recommend(10))


def test_one_click_explains_some_of_the_feed_and_does_not_fill_it(client):
    [read] = client.recommend(1, category="SPORTS")
    client.record([read], [read])
    feed = client.recommend(10)
    because = [article for article in feed if article.reason.kind == "read"]
    assert 1 <= len(because) <= 3
    assert str(because[0].reason) == f"because you read “{read.title}”"
    assert sum(article.category == "sports" for article in feed) <= 6


def test_a_headline_that_was_read_stays_hidden_after_its_article_has_left(state, client):
    wire = Article("wire", "Dam bursts upriver", published=NOW - timedelta(hours=5, minutes=30))
    articles.add(state, [wire])
    sync_until(client, lambda: client.recommend(1, among=["wire"]))
    client.record(["old", "wire"], ["wire"])
    before = vector_of(client)
    articles.embargo(state, "wire", "1d")  # which takes it out of the files at once
    articles.add(state, [Article("reprint", "DAM  bursts upriver")])
    sync_until(client, lambda: client._current().catalogue.titles(["reprint"]))
    assert client._current().catalogue.titles(["wire"]) == {}
    assert client.recommend(1, among=["reprint"]) == []
    np.testing.assert_array_equal(vector_of(client), before)  # its age was kept too

    client.forget("wire")
    assert (client.clicks, client._device().erasures) == ([], 1)
    assert ids(client.recommend(1, among=["reprint"])) == ["reprint"]
    assert b"Dam bursts" not in client._store.path.read_bytes()


def test_similar_articles_are_the_nearest_that_are_not_blocked(client):
    catalogue = client._current().catalogue
    [story] = client.recommend(1)
    similar = client.similar(story, 5)
    [own] = catalogue.content(catalogue.find([story.id]))
    others = [row for row in catalogue.newest if catalogue.article(row).title != story.title]
    nearness = catalogue.content(catalogue.find(ids(similar))) @ own
    assert nearness[0] == pytest.approx((catalogue.content(np.array(others)) @ own).max(), abs=1e-5)
    assert (np.diff(nearness) < 1e-6).all()
    assert len({article.title for article in [story, *similar]}) == 6
    assert client.similar("never published") == []

    client.block(article=similar[0], category=" Sports")
    with Client.open(client._store.path) as reopened:
        assert reopened.blocked == (["sports"], [similar[0].id])
        assert similar[0] not in reopened.similar(story, 5)
        assert "sports" not in {article.category for article in reopened.recommend(500)}
        reopened.unblock(article=similar[0].id, category="sports")
    assert client.similar(story, 5) == similar
    with pytest.raises(InputError, match="a category or an article"):
        client.block()


def test_totals_and_the_last_sync_outlive_the_client(client):
    client.sync()
    with Client.open(client._store.path) as reopened:
        totals = reopened.traffic_totals
        assert abs(reopened.last_sync - client.traffic[-1].time) < timedelta(seconds=5)
    assert totals == client.traffic_totals
    assert sum(each.messages for each in totals) == len(client.traffic)
    assert sum(each.sent for each in totals) == sum(each.sent for each in client.traffic)


def test_a_trending_article_is_ranked_however_old_it_is(client):
    scores = np.float16([3]).tobytes()
    trends = pb.Trends(ids=["old"], scores=scores, fresh_until=time.time() + 99, half_life=1)
    client._trends.read = lambda db: Trends(trends.SerializeToString())
    [top] = client.recommend(1, among=5)
    assert (top.id, top.reason.kind) == ("old", "trending")


def test_editors_choices_reach_both_feeds_and_end_by_the_devices_clock(state, client, monkeypatch):
    plain = client.recommend(30)
    assert ids(first_feed(state, client)) == ids(plain)
    boosted, popular = client.recommend(300)[-2:]
    editorial.boost(state, boosted.id, "1h", by=5)
    editorial.set_popularity(state, {popular.id: 900, "unknown": 5}, "1h")
    editorial.pin(state, "old", "1h")
    sync_until(client, lambda: client.recommend(1)[0].id == "old")
    feed = client.recommend(30)
    chosen = [("old", "pinned"), (boosted.id, "boosted"), (popular.id, "popular")]
    assert [(article.id, article.reason.kind) for article in feed[:3]] == chosen
    stories = first_feed(state, client)
    assert [(each.id, each.reason) for each in stories] == [(a.id, a.reason.kind) for a in feed]
    assert (stories[0].summary, stories[0].until > time.time()) == (OLD.summary, True)

    with monkeypatch.context() as patch:  # the device's clock alone
        later = type("Clock", (), {"time": lambda: time.time() + 3601})
        patch.setattr("fednews.client.feed.ranking.time", later)
        assert not {"old", boosted.id} & set(ids(client.recommend(10)))
    editorial.clear(state, boosted.id)
    editorial.clear(state, popular.id)
    editorial.pin(state, "old", "1s")
    wait_until(lambda: ids(first_feed(state, client)) == ids(plain), 60, "the pin to end")


def test_an_embargoed_story_is_in_no_file_until_it_is_released(state, client):
    secret = Article("secret-1", "Minister resigns", "scoop", summary="Secret details")
    assert articles.embargo(state, "secret-1", "1d") == "not yet added"
    by_field = Article("secret-2", "Minister replaced", embargo=NOW + timedelta(days=1))
    counts = articles.add(state, [secret, by_field, Article("open", "Cabinet meets")])
    assert (counts["added"], counts["embargoed"]) == (1, 2)
    articles.add(state, [replace(secret, title="Minister quits")])
    editorial.pin(state, "secret-1", "2d")
    sync_until(client, lambda: client.recommend(1, among=["open"]))
    public = [path.read_bytes() for path in (state.folder / "files").iterdir()]
    manifest = pb.Manifest.FromString(state.file(client._current().names[0]).read_bytes())
    for entry in manifest.entries:
        headlines, _ = decode_bundle(
            state.file(entry.name).read_bytes(), entry.articles, manifest.dim
        )
        public.append(headlines.SerializeToString())
    assert not any(b"secret-" in content or b"Minister quits" in content for content in public)

    articles.embargo(state, "secret-1", "1s")
    sync_until(client, lambda: client.recommend(1)[0].title == "Minister quits")
    assert client.recommend(1, among=["secret-2"]) == []
    articles.retire(state, ["secret-1", "secret-2"])
