import csv
import json
import zlib
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fednews.client import Article, InputError, RefusalError
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import decode_bundle, encode_bundle
from fednews.simulations.article_files import read_article_file

URL = "https://news.example/1"
STORY = Article("a1", 'Rye & "spelt", 1 < 2', "food", URL, datetime(2024, 3, 4, 15, 30, tzinfo=UTC))
QUOTED, ESCAPED = '"Rye & ""spelt"", 1 < 2"', "Rye &amp; &quot;spelt&quot;, 1 &lt; 2"
FILES = {
    "a.csv": f"id,title,category,url,published\na1,{QUOTED},food,{URL},2024-03-04T15:30:00Z\n",
    "b.CSV": f"\ufeffOur export\r\n\r\nLink;Headline;Section;Published at;Article ID;\r\n;;;;;\r\n"
    f"{URL};{QUOTED};FOOD;2024/03/04 16:30+01:00; a1 ;\r\n",
    "c.tsv": f"id\tcategory\turl\ttitle\tdate\na1\tfood\t{URL}\t{QUOTED}\t1709566200\n",
    "d.jsonl": "\n"
    + json.dumps(
        {
            "ID": "a1",
            "title": STORY.title,
            "category": "Food",
            "url": URL,
            "published": 1709566200000,
        }
    ),
    "e.rss": f"""<rss version="2.0"><channel><item><guid isPermaLink="false">a1</guid>
        <title>{ESCAPED}</title><category>Food</category><link>{URL}</link>
        <pubDate>Mon, 04 Mar 2024 10:30:00 -0500</pubDate></item></channel></rss>""",
    "f.xml": f"""<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>a1</id><link href="{URL}"/>
        <title type="html"><![CDATA[<b>{ESCAPED}</b>]]></title><category term="food"/>
        <updated>2024-03-04T15:30:00Z</updated></entry></feed>""",
}


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_article_file(tmp_path / name)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_article(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == [STORY]


@pytest.mark.parametrize(
    "date",
    [
        "14.03.2024 15:30",
        "3/14/2024 15:30:00",
        "2024-03-14T21:00+05:30",
        "14 Mar 2024 3:30 PM",
        '"Thu, 14 Mar 2024 11:30:00 EDT"',
        "20240314T153000Z",
    ],
)
def test_a_date_that_has_one_meaning_is_read(tmp_path, date):
    [article] = read(tmp_path, "a.csv", f"id,title,date\na,\x1b[32mRye\x1b[0m,{date}\n")
    assert (article.title, str(article.published)) == ("Rye", "2024-03-14 15:30:00+00:00")


def test_minds_quotes_are_text_and_a_link_can_be_the_id(tmp_path):
    assert read(tmp_path, "any.tsv", 'N1\tFood\tbaking\t"Rye\t\t\t[]\t[]\n') == [
        Article("N1", '"Rye', "food")
    ]
    assert read(tmp_path, "a.csv", f"url,title\n{URL},Rye\n{URL},Rye\n") == [
        Article(URL, "Rye", "", URL)
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "a1,Rye\n", "no column for title"),
        ("a.csv", "id,title\n", "has no articles"),
        ("a.csv", "id,title\na,Rye, and spelt\n", "line 2: expected 2 fields, found 3"),
        ("a.csv", 'id,title\na,"Rye\n', "unexpected end"),
        ("a.csv", "id,title,date\na,Rye,03/04/2024\n", "day and month are ambiguous"),
        ("a.csv", "id,title,url\na,Rye,javascript:alert(1)\n", "must start with http"),
        ("a.csv", "id,title\na,Ржаной хлеб снова в моде\n".encode("cp1251"), "not UTF-8"),
        ("a.csv", f"id,title\na,{'x' * 1001}\n", "over 1,000 characters"),
        ("a.jsonl", '{"id": "b", "ti', "line 1: the last line looks cut off"),
        ("a.jsonl", '{"id": "a", "title": ["Rye"]}', "plain values"),
        ("a.jsonl", "[" * 100_000, "not whole JSON"),
        ("a.xml", "<html><body>Not found</body></html>", "not a whole RSS or Atom feed"),
        ("a.xml", FILES["e.rss"][:-30], "not a whole RSS"),
        ("a.xlsx", "", "cannot be read as a workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text)


@given(st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1), st.sampled_from(",;\t|"))
def test_any_title_survives_a_spreadsheet_and_a_catalogue_file(tmp_path_factory, title, delimiter):
    path = tmp_path_factory.getbasetemp() / "titles.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "title"], ["a", title]])
    vectors = ArticleVectors(np.int8([[1, -2]]), np.float16([0.5]), np.float16([3]), np.int32([7]))
    headlines, decoded = decode_bundle(encode_bundle(read_article_file(path), vectors), 1, 2)
    assert (headlines.titles, decoded.pack()) == ([title], vectors.pack())


def test_a_catalogue_file_that_unpacks_to_too_much_is_refused():
    bomb = pb.Bundle(headlines=zlib.compress(bytes(20_000_000))).SerializeToString()
    with pytest.raises(RefusalError, match="bytes unpacked"):
        decode_bundle(bomb, 1, 2)
