import gzip
import json
import zipfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fednews.shared.errors import InputError
from fednews.simulations.data.dataset import Dataset, Split
from fednews.simulations.data.delimited import TextFile
from fednews.simulations.data.options import DataOptions
from fednews.simulations.data.tables.times import parse_times
from scenes import impressions_in

NOON = datetime(2024, 3, 14, 12)
SECONDS = int(NOON.replace(tzinfo=UTC).timestamp())
ARTICLES = pl.DataFrame(
    {"id": [1, 2, 3], "Headline": ['"Rye", again', "Two\nlines", "Café"], "section": "Food"}
)
EVENTS = pl.DataFrame(
    [
        ("a", 1, 0, 7, False),
        ("a", 2, 0, 7, False),
        ("a", 2, 30, 7, True),  # the click, in a row of its own
        ("a", 1, 20, 8, False),
        ("a", 3, 20, 8, True),
        ("a", 1, 60, 9, True),
        ("a", 3, 60, 9, False),
        ("b", 1, 90, 7, True),
        ("b", 2, 90, 7, False),
    ],
    ["user_id", "Article ID", "timestamp", "impression", "clicked"],
    orient="row",
).with_columns(timestamp=NOON + pl.duration(seconds="timestamp"))
EXPECTED = [
    ("a", SECONDS, [], ["1", "2"], [False, True]),
    ("a", SECONDS + 20, [], ["1", "3"], [False, True]),
    ("a", SECONDS + 60, ["3", "2"], ["1", "3"], [True, False]),
    ("b", SECONDS + 90, [], ["1", "2"], [True, False]),
]
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "jsonl": pl.DataFrame.write_ndjson,
    "tsv": lambda rows, path: rows.write_csv(path, separator="\t"),
    "csv.gz": lambda rows, path: path.write_bytes(gzip.compress(rows.write_csv().encode())),
    "txt": lambda rows, path: path.write_text(
        "Export\n\n" + rows.write_csv(separator=";", datetime_format="%d.%m.%Y %H:%M:%S") + ";;\n",
        "utf-8-sig",
    ),
}


def publish(folder, events=EVENTS, articles=ARTICLES, kind="csv"):
    WRITERS[kind](events, folder / f"events.{kind}")
    WRITERS[kind](articles, folder / f"articles.{kind}")
    return folder


@pytest.mark.parametrize("kind", WRITERS)
def test_events_become_impressions_with_only_earlier_clicks_as_history(tmp_path, kind):
    log = Split(publish(tmp_path, EVENTS.reverse(), kind=kind)).log
    assert impressions_in(log) == EXPECTED
    assert log.articles.titles == ARTICLES["Headline"].to_list()
    assert not log.drawn_negatives


def test_columns_can_be_named(tmp_path):
    publish(
        tmp_path,
        EVENTS.rename({"user_id": "who", "Article ID": "story"}),
        ARTICLES.rename({"id": "story"}),
    )
    with pytest.raises(InputError, match=r"no column for id.*id=NAME"):
        Split(tmp_path).log  # noqa: B018
    options = DataOptions(columns="reader=who, article=story")
    assert impressions_in(Split(tmp_path, options).log) == EXPECTED


def clicks_only(readers=80, seed=0):
    draws = np.random.default_rng(seed)
    articles = pl.DataFrame({"id": np.arange(480), "title": [f"story {i}" for i in range(480)]})
    articles = articles.with_columns(published=NOON + pl.duration(minutes=15 * pl.col("id")))
    article = draws.integers(480, size=6 * readers)
    minutes = pl.Series(15 * article + draws.integers(1, 300, size=len(article)))
    events = pl.DataFrame(
        {"reader": draws.integers(readers, size=len(article)), "article": article}
    )
    return events.with_columns(time=NOON + pl.duration(minutes=minutes)), articles


def test_with_clicks_alone_negatives_are_in_circulation_and_the_results_say_so(
    tmp_path, encoder, fednews
):
    events, articles = clicks_only()
    log = Split(publish(tmp_path, events, articles)).log
    own = (
        events.group_by(pl.col("reader").cast(str))
        .agg(pl.col("article").cast(str))
        .rows_by_key("reader", unique=True)
    )
    for reader, time, history, (clicked, *others), labels in impressions_in(log):
        hours = [(time - SECONDS) / 3600 - int(other) / 4 for other in others]
        assert all(0 <= each <= 48 for each in hours)
        assert {clicked, *history} <= {*own[reader][0]}
        assert not {*others} & {*own[reader][0]}
        assert labels == [True] + [False] * len(others)
    assert np.median(log.candidates.lengths) == 21
    # One reader's negatives follow from public times, and not from other readers or row order.
    fewer = Split(publish(tmp_path, events.filter(pl.col("reader") != 3).reverse(), articles)).log
    assert impressions_in(fewer) == [each for each in impressions_in(log) if each[0] != "3"]
    flags = ["--data", tmp_path, "--out", tmp_path / "run", "--encoder", encoder, "--rounds", 1]
    assert "clicks only" in fednews("simulate", *flags)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["negatives"] == "drawn"
    assert "clicks only" in fednews("evaluate", tmp_path / "run", "--data", tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"timestamp": pl.lit("03/04/2024 10:00")}, "line 2: in '03/04/2024 10:00', day and month"),
        ({"timestamp": pl.lit("45365.5")}, "the time '45365.5' is a spreadsheet's count of days"),
        ({"timestamp": pl.lit("")}, "the event has no time"),
        ({"clicked": pl.lit("maybe")}, "the label in 'clicked' is 'maybe'"),
        ({"Article ID": pl.lit(9)}, "the article '9' is not in"),
        ({"impression": pl.int_range(9)}, "no two articles share an impression"),
    ],
)
def test_bad_events_are_refused_with_their_cause(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        Split(publish(tmp_path, EVENTS.with_columns(**change))).log  # noqa: B018


SPELLINGS = [
    ("auto", lambda t: t.isoformat()),
    ("auto", lambda t: t.astimezone(UTC).strftime("%Y/%m/%d %H:%M:%S UTC")),
    ("auto", lambda t: str(int(t.timestamp()))),
    ("auto", lambda t: str(1000 * int(t.timestamp()))),
    ("day-first", lambda t: t.strftime("%d/%m/%Y %H:%M:%S %z")),
    ("month-first", lambda t: t.astimezone(UTC).strftime("%m/%d/%Y %I:%M:%S %p").lower()),
]


@given(st.integers(10**9, 4 * 10**9), st.integers(-720, 720), st.sampled_from(SPELLINGS))
def test_times_read_as_python_wrote_them(seconds, minutes_east, spelling):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=minutes_east)))
    rows = pl.DataFrame({"line": 1, "time": [spelling[1](moment)]})
    assert parse_times(TextFile(Path()), rows, "time", spelling[0]).dt.epoch("s")[0] == seconds


def test_ebnerd_in_its_zip(tmp_path, fednews):
    whole = pl.Int32
    tables = {
        "articles": pl.DataFrame(
            {
                "article_id": [1, 2, 3],
                "title": ["Æ", "Ø", "Å"],
                "category": 5,
                "category_str": "sport",
            }
        ),
        "history": pl.DataFrame({"user_id": [5], "article_id_fixed": [[3, 1]]}),
        "behaviors": pl.DataFrame(
            {
                "impression_id": [9, 4],
                "article_id": [None, 1],
                "impression_time": NOON,
                "article_ids_inview": pl.Series([[2, 1], [1, 2, 3]], dtype=pl.List(whole)),
                "article_ids_clicked": pl.Series([[1], [2, 2]], dtype=pl.List(whole)),
                "user_id": [5, 6],
            }
        ),
    }
    with zipfile.ZipFile(tmp_path / "ebnerd_demo.zip", "w") as archive:
        for name, rows in tables.items():
            for folder in [""] if name == "articles" else ["train/", "validation/", "test/"]:
                rows = rows.drop("article_ids_clicked", strict=False) if folder == "test/" else rows
                rows.write_parquet(tmp_path / "table")
                archive.write(tmp_path / "table", f"{folder}{name}.parquet")
    data = Dataset(tmp_path / "ebnerd_demo.zip")
    assert (
        impressions_in(data.training)
        == impressions_in(data.scoring)
        == [
            ("5", SECONDS, ["3", "1"], ["2", "1"], [False, True]),
            ("6", SECONDS, [], ["1", "2", "3"], [False, True, False]),
        ]
    )
    assert data.training.articles.categories == ["sport"] * 3
    assert (data.part("test").clicked, data.part("test").impression_ids.tolist()) == (None, [9, 4])

    flags = ["--data", tmp_path / "ebnerd_demo.zip"]
    vectors = pl.DataFrame({"article_id": [3, 2, 1], "bert": [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]})
    vectors.write_parquet(tmp_path / "bert.parquet")
    own = ["--vectors", tmp_path / "bert.parquet", "--method", "central"]
    fednews("simulate", *flags, *own, "--out", tmp_path / "run")
    fednews("predict", tmp_path / "run", *flags, "--split", "test", "--out", tmp_path / "sent.zip")
    ranked = zipfile.ZipFile(tmp_path / "sent.zip").read("predictions.txt").decode()
    assert [line.split()[0] for line in ranked.splitlines()] == ["9", "4"]


def test_adressa(tmp_path):
    def view(reader, seconds, article=None, title=None):
        story = {"id": article, "title": title, "category1": "Nyheter|trondheim", "profile": [{}]}
        story["publishtime"] = "2024-03-14T09:00:00.000Z"
        return {
            "userId": reader,
            "time": SECONDS + seconds,
            "url": "x",
            **(story if article else {}),
        }

    days = {
        "20240314": [view("cx:a", 0), view("cx:a", 5, "x1", "Først"), view("cx:b", 9, "x2", "Så")],
        "20240315": [view("cx:a", 86_400, "x3", "Sist"), view("cx:c", 86_401, "x1", "Endret")],
    }
    (folder := tmp_path / "one_week").mkdir()
    for day, views in days.items():
        (folder / day).write_text("\n".join(map(json.dumps, views)))
    log = Split(tmp_path).log
    assert (log.articles.titles, log.articles.categories[0]) == (["Først", "Så", "Sist"], "nyheter")
    assert impressions_in(log)[1] == ("cx:a", SECONDS + 86_400, ["x1"], ["x3", "x2"], [True, False])
    assert (len(log), log.drawn_negatives) == (4, True)


def test_a_format_of_ones_own(tmp_path, fednews):
    (tmp_path / "visits.log").write_text("1709557509 U1 N7 Rye is back\n1709557600 U2 N8 Rain\n")
    example = Path(__file__).parents[2] / "examples" / "own_format.py"
    counts = json.loads(fednews("inspect", tmp_path, "--format", f"{example}:FORMAT", "--json"))
    assert counts == {"readers": 2, "impressions": 2, "clicks": 2, "articles": 2}


@settings(max_examples=120)
@given(
    st.sampled_from(["csv", "jsonl", "parquet"]),
    st.sampled_from(["events", "articles"]),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 20),
            st.sampled_from([b'"', b",", b"\n", b"9", b"[]", b"null", b"\xff", b""]),
        ),
        max_size=3,
    ),
)
def test_damaged_tables_are_read_or_refused_and_never_crash(tmp_path_factory, kind, name, edits):
    path = publish(tmp_path_factory.mktemp("fuzz"), kind=kind) / f"{name}.{kind}"
    data = path.read_bytes()
    for share, cut, piece in edits:
        data = data[: (at := int(share * len(data)))] + piece + data[at + cut :]
    path.write_bytes(data)
    with suppress(InputError):
        assert len(Split(path.parent).log) > 0
