"""Summaries, pictures, extra fields and editors' columns, from each kind of file."""

import json
from datetime import UTC, datetime

import pytest

from fednews.shared.gateway.article import MAX_SUMMARY
from fednews.simulations.article_files import read_article_file, read_catalogue
from fednews.simulations.data.options import DataOptions

URL, PICTURE, SUMMARY = "https://news.example/tide", "https://news.example/tide.jpg", "Q&A: 2 < 3 m"
EXTRA = {"author": "Coast desk", "paywall": "true"}
ITEM = {"id": URL, "title": "High tide", "image": "/tide.jpg", "_extra": {"paywall": True}}
FILES = {
    "news.csv": "url,title,Description,Image URL,extra_author,extra.paywall,salary\n"
    f"{URL},High tide,{SUMMARY},{PICTURE},Coast desk,true,9",
    "news.jsonl": json.dumps(
        {"id": 1, "title": "High tide", "summary": SUMMARY, "image": [PICTURE], "extra": EXTRA}
    ),
    "feed.json": json.dumps(
        {
            "version": "https://jsonfeed.org/version/1.1",
            "home_page_url": URL,
            "items": [
                ITEM
                | {"content_html": "<p>Q&amp;A:</p>2 &lt; 3 m", "authors": [{"name": "Coast desk"}]}
            ],
        }
    ),
    "rss.xml": f"""<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/"
        xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:extra="https://news.example/extra">
        <channel><item><title>High tide</title><link>{URL}</link>
        <media:content url="{PICTURE}" medium="image">
        <media:description>A wave</media:description></media:content>
        <description><![CDATA[<p>Q&amp;<b>A</b>:<br>2 &lt; 3 m<script>x()</script>]]></description>
        <dc:creator>Coast desk</dc:creator><extra:paywall>true</extra:paywall>
        </item></channel></rss>""",
    "atom.xml": f"""<feed xmlns="http://www.w3.org/2005/Atom" xmlns:extra="https://news.example/x">
        <entry><id>{URL}</id><title>High tide</title><content>Q&amp;A: 2 &lt; 3 m</content>
        <link rel="enclosure" type="image/jpeg" href="{PICTURE}"/>
        <author><name>Coast desk</name></author><extra:paywall>true</extra:paywall>
        </entry></feed>""",
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_the_same_details(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    [article] = read_article_file(tmp_path / name)
    assert (article.summary, article.image, article.extra) == (SUMMARY, PICTURE, EXTRA)


def test_minds_abstract_is_the_summary(tmp_path):
    (tmp_path / "news.tsv").write_text(f"N1\tnews\tus\tHigh tide\t{SUMMARY}\t{URL}\t[]\t[]\n")
    assert read_article_file(tmp_path / "news.tsv")[0].summary == SUMMARY


def test_unfit_details_are_dropped_but_an_unclear_embargo_holds_its_row_back(tmp_path):
    (tmp_path / "news.csv").write_text(
        "id,title,summary,image,extra_note,embargo,pinned_until,popularity,views\n"
        f"1,Rye,{'word ' * 99},javascript:x(),{'n' * 1000},2099-03-04 09:00 CET,,many,5\n"
        "2,Oats,,,,after lunch,,,5\n"
        "3,Spelt,,,,,2099-03-04,12.5,5\n"
    )
    (rye, spelt), [account] = read_catalogue(tmp_path / "news.csv", DataOptions())
    assert (rye.image, rye.extra, rye.popularity) == ("", {}, None)
    assert rye.summary.endswith(" word…")
    assert len(rye.summary) <= MAX_SUMMARY
    assert rye.embargo == datetime(2099, 3, 4, 8, tzinfo=UTC)
    assert (spelt.pinned_until, spelt.popularity) == (datetime(2099, 3, 4, tzinfo=UTC), 12.5)
    assert (len(account.notes), account.count("bad"), account.unused_columns) == (3, 1, ["views"])
