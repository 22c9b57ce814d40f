"""Publishers' logs as analytics tools, databases and spreadsheets export them."""

import io
import json
import uuid
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from fednews.shared.errors import InputError
from fednews.simulations.data.dataset import Dataset, Split
from fednews.simulations.data.options import DataOptions
from scenes import impressions_in

START = datetime(2025, 6, 17, 8, 15)
READERS, STORIES = ["ann", "bo", "cy", "di"], ["s1", "s2", "s3", "s4", "s5"]
ARTICLES = pl.DataFrame({"id": STORIES, "title": [f"Crème brûlée, part {s}" for s in STORIES]})
# Each reader is shown all five stories at once, and clicks one.
SHOWN = pl.DataFrame(
    [
        (reader, story, START + timedelta(hours=i), i == j)
        for i, reader in enumerate(READERS)
        for j, story in enumerate(STORIES)
    ],
    ["reader", "article", "time", "clicked"],
    orient="row",
)
CLICKS = SHOWN.filter("clicked").drop("clicked")
TIMES = [int(time.replace(tzinfo=UTC).timestamp()) for time in CLICKS["time"]]
CLICKED = list(zip(READERS, TIMES, STORIES, strict=False))


def export(folder, events, /, name="events.csv", **options):
    ARTICLES.write_csv(folder / "articles.csv")
    if name.endswith(".parquet"):
        events.write_parquet(folder / name)
    else:
        events.write_csv(folder / name)
    return Split(folder, DataOptions(**options))


def clicks_in(split):
    return [
        (reader, time, article)
        for reader, time, _, shown, labels in impressions_in(split.log)
        for article, label in zip(shown, labels, strict=True)
        if label
    ]


def said(split):
    return "\n".join(split.describe())


def labelled(yes, no):
    return pl.when("clicked").then(pl.lit(yes)).otherwise(pl.lit(no))


def with_label(column, yes, no):
    return (
        SHOWN.with_columns(labelled(yes, no).alias("new")).drop("clicked").rename({"new": column})
    )


@pytest.mark.parametrize(
    ("column", "yes", "no"),
    [
        ("event_type", "click", "impression"),
        ("Event Name", "article_click", "teaser_shown"),
        ("action", "CLICK", "view"),
        ("was_clicked", "TRUE", "FALSE"),
        ("isClicked", "yes", "no"),
        ("label:float", "1.0", "0.0"),
        ("clicks", 2, 0),
    ],
)
def test_a_label_under_another_name_is_read(tmp_path, column, yes, no):
    split = export(tmp_path, with_label(column, yes, no))
    assert clicks_in(split) == CLICKED
    assert f"clicked = {column}" in said(split)
    assert "none drawn" in said(split)


@pytest.mark.parametrize(
    ("column", "yes", "no"),
    [("y", 1, 0), ("outcome", "A", "B"), ("tapped_at", "08:15", None), ("x7", "hit", "miss")],
)
def test_a_column_that_may_be_the_label_is_named_in_a_refusal(tmp_path, column, yes, no):
    events = with_label(column, yes, no)
    with pytest.raises(InputError, match=f"column '{column}' could be one"):
        export(tmp_path, events).log  # noqa: B018
    words = {"click_labels": str(yes), "shown_labels": "empty" if no is None else str(no)}
    assert clicks_in(export(tmp_path, events, columns=f"clicked={column}", **words)) == CLICKED
    assert len(export(tmp_path, events, columns="clicked=none").log) == len(SHOWN)


def test_columns_that_cannot_be_the_label_are_listed_as_unused(tmp_path, fednews):
    later = CLICKS.with_columns(time=pl.col("time") + timedelta(days=1), article=pl.lit("s5"))
    events = pl.concat([CLICKS, later]).with_columns(subscriber=pl.col("reader") < "c", site=1)
    export(tmp_path, events)
    (tmp_path / "notes.md").write_text("Ask the data desk.")
    output = fednews("inspect", tmp_path)
    for fact in [
        "Read events.csv: 8 rows",
        "columns: id = id, title = title",
        "unused columns: subscriber, site",
        "unused files: notes.md",
        "they are drawn",
    ]:
        assert fact in output


@pytest.mark.parametrize(
    "nobody", ["", "NULL", "None", "(not set)", "\\N", "#N/A", "undefined", str(uuid.UUID(int=0))]
)
def test_a_placeholder_is_no_reader(tmp_path, nobody):
    split = export(tmp_path, pl.concat([CLICKS, CLICKS.with_columns(reader=pl.lit(nobody))]))
    assert clicks_in(split) == CLICKED
    assert "left out 4 rows, such as line 6: the event has no reader" in said(split)


@pytest.mark.parametrize(
    ("column", "value"),
    [("reader", "9.87654E+17"), ("reader", "9,87654E+17"), ("time", "1.75015E+12")],
)
def test_what_a_spreadsheet_rounded_is_refused(tmp_path, column, value):
    with pytest.raises(InputError, match=f"a spreadsheet has rounded the {column}"):
        export(tmp_path, CLICKS.with_columns(pl.lit(value).alias(column))).log  # noqa: B018


def test_ids_that_lost_their_last_digits_are_refused(tmp_path):
    events = SHOWN.with_columns(reader=pl.format("9876543210123{}000", pl.int_range(10, 30)))
    with pytest.raises(InputError, match="rounded the reader to 15 digits"):
        export(tmp_path, events).log  # noqa: B018


@pytest.mark.parametrize("delay", [timedelta(seconds=3), timedelta(minutes=20)])
def test_a_click_in_its_own_row_joins_the_list_that_showed_it(tmp_path, delay):
    views = SHOWN.with_columns(clicked=False)
    clicks = SHOWN.filter("clicked").with_columns(time=pl.col("time") + delay)
    split = export(tmp_path, pl.concat([views, clicks]))
    assert (clicks_in(split), len(split.log)) == (CLICKED, 4)


@pytest.mark.parametrize(
    "names",
    [
        ["events.csv", "events_2.csv"],
        ["events (1).csv", "events.csv"],
        ["clicks-2025-06-17.csv", "clicks-2025-06-18.csv"],
        ["events-00000-of-00002.parquet", "events-00001-of-00002.parquet"],
        ["events.parquet/part-0.parquet", "events.parquet/part-1.parquet"],
        ["events/day=17/data.csv", "events/day=18/data.csv"],
    ],
)
def test_every_part_of_a_table_is_read(tmp_path, names):
    for name, part in zip(names, [CLICKS[:1], CLICKS[1:, ::-1]], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        split = export(tmp_path, part, name)
    assert clicks_in(split) == CLICKED


@pytest.mark.parametrize("other", ["events.parquet", "interactions.csv", "last week.csv"])
def test_competing_tables_of_events_are_named_and_one_can_be_chosen(tmp_path, other):
    export(tmp_path, CLICKS[:1], other)
    with pytest.raises(InputError, match="competing tables") as refusal:
        export(tmp_path, CLICKS).log  # noqa: B018
    assert all(name in str(refusal.value) for name in ("events.csv", other))
    assert clicks_in(export(tmp_path, CLICKS, events=other)) == CLICKED[:1]


def spelled(layout):
    return pl.col("time").dt.strftime(layout)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": spelled("%F"), "ts": pl.col("time").dt.epoch("ms")},
        {"day": spelled("%d.%m.%Y"), "logged": pl.col("time")},
        {"Date": spelled("%m/%d/%Y"), "Time": spelled("%I:%M %p")},
        {"event_date": spelled("%Y%m%d"), "event_timestamp": pl.col("time").dt.epoch("us")},
        {"time": spelled("%Y%m%d%H%M")},
        {"time": spelled("%Y%m%d%H%M%S")},
        {"time": spelled("%-m/%-d/%y %-H:%M")},
        {"time": spelled("%d-%b-%Y %H:%M")},
        {"time": spelled("%A, %B %dth, %Y %I:%M %p")},
    ],
    ids="-".join,
)
def test_the_time_is_found_however_it_is_spelled(tmp_path, columns):
    assert clicks_in(export(tmp_path, CLICKS.select("reader", "article", **columns))) == CLICKED


def test_parquet_types(tmp_path):
    events = CLICKS.with_columns(
        pl.col("reader").cast(pl.Binary),
        pl.col("article").cast(pl.Categorical),
        pl.col("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        tags=["a", "b"],
    )
    split = export(tmp_path, events, "events.parquet")
    (tmp_path / "articles.csv").unlink()
    ARTICLES.with_columns(category=["Food", "Eggs"]).write_parquet(tmp_path / "articles.parquet")
    assert (clicks_in(split), set(split.articles.categories)) == (CLICKED, {"food"})

    raw = pl.Series([uuid.UUID(int=2**128 - i).bytes for i in range(1, 5)])
    CLICKS.with_columns(reader=raw).write_parquet(tmp_path / "events.parquet")
    assert Split(tmp_path).log.readers == 4
    CLICKS.with_columns(pl.concat_list("article")).write_parquet(tmp_path / "events.parquet")
    with pytest.raises(InputError, match=r"'article' has the type List\(String\)"):
        Split(tmp_path).log  # noqa: B018


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("ed,gone,2025-06-17 09:00,true", "the article 'gone' is not in the table of articles"),
        ("ed,s1,2025-06-17 09:00,", "the label in 'clicked' is 'empty'"),
        ("ed,s1,yesterday,true", "the time 'yesterday' is not like"),
        ("Total,20", "expected 4 fields, found 2"),
        ('ed,"s1,2025-06-17 09:00,true', "a quote is not closed"),
    ],
)
def test_a_bad_row_is_counted_and_many_are_refused(tmp_path, row, cause):
    split, text = export(tmp_path, SHOWN), SHOWN.write_csv()
    (tmp_path / "events.csv").write_text(f"{text}{row}\n")
    assert clicks_in(split) == CLICKED
    assert f"left out 1 row: line 22: {cause}" in said(split)

    (tmp_path / "events.csv").write_text(text + f"{row}\n" * 20)
    with pytest.raises(InputError, match=f"20 of 40 rows cannot be used, such as line 22: {cause}"):
        Split(tmp_path).log  # noqa: B018
    assert clicks_in(Split(tmp_path, DataOptions(max_left_out=0.6))) == CLICKED


def test_recbole_files(tmp_path):
    events = CLICKS.with_columns(pl.col("time").dt.epoch("s"))
    events.columns = ["user_id:token", "item_id:token", "timestamp:float"]
    events.write_csv(tmp_path / "paper.inter", separator="\t")
    articles = ARTICLES.rename({"id": "item_id:token", "title": "title:token_seq"})
    articles.write_csv(tmp_path / "paper.item", separator="\t")
    split = Split(tmp_path)
    assert (clicks_in(split), split.articles.titles) == (CLICKED, ARTICLES["title"].to_list())


def test_nested_json_events(tmp_path):
    ARTICLES.write_csv(tmp_path / "articles.csv")
    events = [
        {"userId": reader, "timestamp": time, "properties": {"article_id": article}}
        for reader, time, article in CLICKED
    ]
    (tmp_path / "events.json").write_text(json.dumps(events, indent=2))
    assert clicks_in(Split(tmp_path)) == CLICKED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252", "utf-8-sig"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    for name, rows in [("events", CLICKS), ("articles", ARTICLES)]:
        text = rows.write_csv(separator="\t", line_terminator="\r\n")
        (tmp_path / f"{name}.csv").write_bytes(text.encode(encoding))
    split = Split(tmp_path)
    assert (clicks_in(split), split.articles.titles) == (CLICKED, ARTICLES["title"].to_list())


def test_workbooks(tmp_path):
    SHOWN.write_excel(tmp_path / "Events.xlsx", position="B3")
    ARTICLES.write_excel(content := io.BytesIO())
    (tmp_path / "Articles.XLSX").write_bytes(content.getvalue())
    split = Split(tmp_path)
    assert (clicks_in(split), split.articles.titles) == (CLICKED, ARTICLES["title"].to_list())

    (tmp_path / "Articles.XLSX").write_bytes(content.getvalue()[:-200])
    with pytest.raises(InputError, match="save it as CSV"):
        Split(tmp_path).log  # noqa: B018


def test_a_folder_that_fits_no_format_names_what_it_has_and_what_was_looked_for(tmp_path, fednews):
    (tmp_path / "traffic.pdf").write_text("%PDF")
    refusal = " ".join(fednews("inspect", tmp_path, status=2).split())
    for name in ("traffic.pdf", "behaviors.tsv", "events", "clicks_hour_"):
        assert name in refusal


@pytest.mark.parametrize("name", ["ARTICLES.csv", "articles/part-0.csv"])
def test_a_table_of_articles_that_splits_share_is_among_their_sources(tmp_path, name):
    for path in (tmp_path / "train" / "events.csv", tmp_path / name):
        path.parent.mkdir(exist_ok=True)
    SHOWN.write_csv(tmp_path / "train" / "events.csv")
    ARTICLES.write_csv(tmp_path / name)
    data = Dataset(tmp_path)
    assert data.train.articles.ids == STORIES
    assert tmp_path / name in data.sources
