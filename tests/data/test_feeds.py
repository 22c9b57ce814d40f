"""Catalogues as content systems publish them: feeds, sitemaps and exports."""

import gzip
import json
from datetime import UTC, datetime

import pytest

from fednews.client import Article
from fednews.simulations.article_files import read_catalogue
from fednews.simulations.data.options import DataOptions

URL = "https://paper.example/tide"
MOMENT = datetime(2025, 7, 15, 16, 45, tzinfo=UTC)
STORY = Article(URL, "High tide", "coast", URL, MOMENT)


def rss(*items):
    return f"""<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/"><channel>
        <link>https://paper.example/</link>{"".join(f"<item>{item}</item>" for item in items)}
        </channel></rss>"""


def read(tmp_path, text, name="feed.xml", **options):
    content = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    (tmp_path / name).write_bytes(content)
    found = read_catalogue(tmp_path / name, DataOptions(**options))
    return found.articles, "\n".join(found.accounts[0].lines())


@pytest.mark.parametrize(
    "time",
    [
        "Tue, 15 Jul 2025 18:45:00 CEST",
        "Tue, 15 Jul 2025 17:45:00 BST",
        "Wed, 16 Jul 2025 02:45:00 AEST",
        "Wed, 16 Jul 2025 01:45 JST",
        "Tue, 15 Jul 2025 04:45:00 PM GMT",
        "July 15, 2025 12:45 pm EDT",
        "Tue, 15 Jul 2025 18:45:00 GMT+0200",
        "1752597900",
    ],
)
def test_an_items_time(tmp_path, time):
    [article], _ = read(tmp_path, rss(f"<guid>a</guid><title>T</title><pubDate>{time}</pubDate>"))
    assert article.published == MOMENT


@pytest.mark.parametrize(
    "time", ["Tue, 15 Jul 2025 22:15:00 IST", "07/08/2025", "two hours ago", "15 Jul", "45853"]
)
def test_a_time_that_is_not_sure_is_missing_and_said_to_be(tmp_path, time):
    feed = rss(f"<guid>a</guid><title>T</title><pubDate>{time}</pubDate>")
    [article], said = read(tmp_path, feed)
    assert article.published is None
    assert "1 time could not be read for sure" in said


@pytest.mark.parametrize("ampersand", ["&", "&amp;"])
def test_texts_stay_as_written(tmp_path, ampersand):
    item = f"""<title>R&D at M&S</title><link>{URL}?a=1&reg=2&copy=3</link>
        <media:keywords>aerial, drone</media:keywords><category>Arts & Crafts</category>"""
    [article], _ = read(tmp_path, rss(item.replace("&", ampersand)))
    assert (article.title, article.category) == ("R&D at M&S", "arts & crafts")
    assert article.url == f"{URL}?a=1&reg=2&copy=3"


def test_one_odd_item_does_not_stop_the_others(tmp_path, state, fednews):
    feed = rss(
        "<title>High tide</title><link>/tide</link>",
        "<title>High tide</title><link>/tide</link>",
        "<guid>b</guid><description>A picture</description>",
        "<guid>c</guid><title>Low tide</title><pubDate>soon</pubDate>",
    )
    articles, _ = read(tmp_path, feed)
    assert [(each.id, each.url) for each in articles] == [(URL, URL), ("c", "")]
    output = " ".join(
        fednews("articles", "add", tmp_path / "feed.xml", "--state", state.folder).split()
    )
    for fact in ["item 2: the article", "item 3: the article has no title", "'soon'"]:
        assert fact in output


TABLE = f"Title,Permalink,Categories,publish_date\nHigh tide,{URL},Coast|Sea,2025-07-15 16:45\n"
ENTRY = {"id": URL, "url": URL, "title": "High tide", "date_published": MOMENT.isoformat()}
JSON_FEED = {"version": "https://jsonfeed.org/version/1.1", "items": [ENTRY | {"tags": ["Coast"]}]}
ITEM = f"""<title>High tide</title><link>{URL}</link><category>Coast</category>
    <pubDate>{MOMENT.isoformat()}</pubDate>"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("posts.csv", TABLE),
        ("posts.csv.gz", TABLE),
        ("feed.json", json.dumps(JSON_FEED)),
        ("download", json.dumps(JSON_FEED, indent=1)),
        ("feed", rss(ITEM)),
        ("index.php", rss(ITEM)),
        ("posts.jsonl", json.dumps(ENTRY | {"categories": ["Coast", "Sea"]})),
    ],
    ids=lambda value: value[:12],
)
def test_catalogue_formats(tmp_path, name, text):
    assert read(tmp_path, text, name)[0] == [STORY]


def test_a_news_sitemap(tmp_path):
    sitemap = f"""<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"
        xmlns:n="http://www.google.com/schemas/sitemap-news/0.9"><url><loc>{URL}</loc><n:news>
        <n:publication_date>2025-07-15T18:45+02:00</n:publication_date>
        <n:title>High tide</n:title></n:news></url></urlset>"""
    assert read(tmp_path, sitemap)[0] == [Article(URL, "High tide", "", URL, MOMENT)]


def test_a_whole_number_is_the_same_id_with_or_without_its_point(tmp_path):
    articles, _ = read(tmp_path, "id,title\n101.0,Ebb\n1.5,Flow\n", "a.csv")
    assert [each.id for each in articles] == ["101", "1.5"]


def test_the_options_that_errors_advise_are_the_commands_own(tmp_path, state, fednews):
    (path := tmp_path / "a.csv").write_text("Nr;Schlagzeile;Datum\n7;Ebbe;03.04.2025\n")
    command = ["articles", "add", path, "--state", state.folder]
    assert "set columns" in " ".join(fednews(*command, status=2).split())
    command += ["--columns", "id=Nr,title=Schlagzeile,published=Datum"]
    assert "date_order" in fednews(*command, status=2)
    assert json.loads(fednews(*command, "--date-order", "day-first", "--json"))["added"] == 1
    assert all(flag in fednews("serve", "--help") for flag in ("--columns", "--date-order"))
