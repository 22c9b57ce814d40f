"""Logs with vectors of their own or with no content at all, and public logs of that kind."""

import json
import pickle
import zipfile

import numpy as np
import polars as pl
import pytest

from fednews.server.service import articles as live_articles
from fednews.server.service.state import State
from fednews.shared.errors import InputError
from fednews.simulations.article_files import read_article_file
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Split
from fednews.simulations.data.options import DataOptions
from fednews.simulations.evaluation import evaluate
from fednews.simulations.simulation import simulate
from gateway_scenes import device
from local_gateway import serving
from scenes import impressions_in

START, COUNT, TOPICS = 1_750_000_000, 400, 4
DRAWS = np.random.default_rng(0)
# An article appears every ten minutes, and its vector shows its topic.
VECTORS = np.float32(
    np.eye(TOPICS, 12)[np.arange(COUNT) % TOPICS] + DRAWS.normal(0, 0.1, (COUNT, 12))
)
ARTICLES = pl.DataFrame({"id": np.arange(COUNT), "published": START + 600 * np.arange(COUNT)})
WITH_VECTORS = ARTICLES.with_columns(embedding=pl.Series(VECTORS.tolist()))
# A reader keeps to one topic, and reads within the hour.
READER = np.repeat(np.arange(120), 8)
ARTICLE = DRAWS.integers(COUNT // TOPICS, size=len(READER)) * TOPICS + READER % TOPICS
TIME = START + 600 * ARTICLE + DRAWS.integers(1, 3600, len(READER))
EVENTS = pl.DataFrame({"reader": READER, "article": ARTICLE, "time": TIME})


def vectors_by_id(articles):
    return articles.vectors[np.argsort([int(each) for each in articles.ids])]


def in_a_column(folder):
    WITH_VECTORS.write_parquet(folder / "articles.parquet")


def as_text(folder):
    texts = [str(row) for row in VECTORS.tolist()]
    ARTICLES.with_columns(vector=pl.Series(texts)).write_csv(folder / "articles.csv")


def in_the_tables_order(folder):
    ARTICLES.reverse().write_csv(folder / "articles.csv")
    np.save(folder / "vectors.npy", VECTORS[::-1])


def in_a_file_with_ids(folder):
    ARTICLES.write_csv(folder / "articles.csv")
    WITH_VECTORS.reverse().select(article_id="id", bert="embedding").write_parquet(
        folder / "b.parquet"
    )
    return folder / "b.parquet"


@pytest.mark.parametrize("write", [in_a_column, as_text, in_the_tables_order, in_a_file_with_ids])
def test_each_article_gets_its_own_vector(tmp_path, write):
    EVENTS.write_csv(tmp_path / "events.csv")
    split = Split(tmp_path, DataOptions(vectors=write(tmp_path)))
    np.testing.assert_array_equal(vectors_by_id(split.articles), VECTORS)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (VECTORS[:10], "has 10 vectors"),
        (VECTORS * np.inf, "is not finite"),
        (VECTORS[:, 0], "a row of 2 to"),
        (VECTORS.astype(object), "A pickle can run code"),
    ],
)
def test_vectors_that_do_not_fit_are_refused(tmp_path, matrix, cause):
    EVENTS.write_csv(tmp_path / "events.csv")
    ARTICLES.write_csv(tmp_path / "articles.csv")
    np.save(tmp_path / "vectors.npy", matrix)
    with pytest.raises(InputError, match=cause):
        Split(tmp_path).articles  # noqa: B018


def test_a_run_reads_own_vectors_and_needs_no_encoder(tmp_path):
    EVENTS.write_csv(tmp_path / "events.csv")
    in_a_column(tmp_path)
    report = simulate(tmp_path, tmp_path / "run", Config(rounds=2, seed=0))
    assert report["content"] == "own vectors"
    assert report["floor"]["auc"] > 0.8
    assert evaluate(tmp_path / "run", tmp_path)["auc"] == pytest.approx(report["metrics"]["auc"])


def test_with_no_content_a_run_learns_from_age_and_says_so(tmp_path, fednews):
    EVENTS.write_csv(tmp_path / "events.csv")
    ARTICLES.write_csv(tmp_path / "articles.csv")
    flags = ["--data", tmp_path, "--out", tmp_path / "run", "--method", "central", "--seed", 0]
    assert "only categories, ages and trends" in " ".join(fednews("simulate", *flags).split())
    report = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (report["content"], report["floor"]["auc"]) == ("none", 0.5)
    assert report["metrics"]["auc"] > 0.8


def test_titles_under_an_unknown_name_are_not_passed_over(tmp_path):
    EVENTS.write_csv(tmp_path / "events.csv")
    ARTICLES.with_columns(kop=pl.lit("Het weer van morgen")).write_csv(tmp_path / "articles.csv")
    with pytest.raises(InputError, match="title=kop"):
        Split(tmp_path).articles  # noqa: B018


def test_a_server_recommends_by_own_vectors(tmp_path):
    titled = WITH_VECTORS.drop("published").with_columns(title=pl.format("Story {}", "id"))
    titled[:200].write_parquet(tmp_path / "a.parquet")
    catalogue = read_article_file(tmp_path / "a.parquet")
    options = {"population": 6, "min_cohort": 4, "trending_share": 0}
    with serving(tmp_path / "state", catalogue, **options) as address:
        state = State.open(tmp_path / "state")
        client = device(state, address)
        client.sync()
        feed = client.recommend(200)
        client.record(feed, [each for each in feed if each.id in ("1", "5", "9")])
        assert {int(each.id) % TOPICS for each in client.recommend(5, diversity=0)} == {1}

        titled[200:].drop("embedding").write_parquet(tmp_path / "b.parquet")
        with pytest.raises(InputError, match="vector"):
            live_articles.add(state, read_article_file(tmp_path / "b.parquet"))


def test_globo_as_published(tmp_path):
    clicks = EVENTS.select(
        user_id="reader",
        session_id="reader",
        click_article_id="article",
        click_timestamp=1000 * pl.col("time"),
        click_environment=pl.int_range(pl.len()) % 2,
    )
    (tmp_path / "clicks").mkdir()
    for hour, rows in enumerate([clicks[:500], clicks[:0], clicks[500:]]):
        rows.write_csv(tmp_path / "clicks" / f"clicks_hour_{hour:03}.csv")
    assert Split(tmp_path).log.counts()["clicks"] == len(EVENTS)

    metadata = ARTICLES.select(
        article_id="id", category_id=pl.col("id") % 4, created_at_ts=1000 * pl.col("published")
    )
    metadata.write_csv(tmp_path / "articles_metadata.csv")
    (tmp_path / "articles_embeddings.pickle").write_bytes(pickle.dumps(VECTORS))
    split = Split(tmp_path)
    place = split.articles.ids.index("7")
    assert (split.articles.categories[place], split.articles.vectors) == ("3", None)
    assert split.log.published[place] == (START + 7 * 600) // 3600 * 3600
    assert "numpy.save" in "\n".join(split.describe())

    np.save(tmp_path / "vectors.npy", VECTORS)
    np.testing.assert_array_equal(vectors_by_id(Split(tmp_path).articles), VECTORS)


def clicks_in(folder):
    return [(each[0], each[1], each[3][0]) for each in impressions_in(Split(folder).log)]


def test_diggs_votes(tmp_path):
    (tmp_path / "digg_votes1.csv").write_text(f'"{START}","31","1"\n"{START + 9}","32","2"\n')
    (tmp_path / "digg_friends.csv").write_text(f'"0","{START}","31","32"\n')
    assert clicks_in(tmp_path) == [("31", START, "1"), ("32", START + 9, "2")]


def test_plistas_messages(tmp_path):
    def message(kind, reader, seconds, page, **more):
        context = {"simple": {"57": reader, "25": page, "27": 1677}}
        return {"type": kind, "context": context, "timestamp": 1000 * (START + seconds), **more}

    messages = [
        message("impression", 11, 0, 501),
        message("impression", 0, 1, 501),
        message("impression", 12, 2, 0),
        message("click", 12, 3, 501, recs={"ints": {"3": [502]}}),
    ]
    lines = [
        f"event_notification\t{json.dumps(each)}\t2025-06-15 15:06:40,000" for each in messages
    ]
    (tmp_path / "2025-06-15.log").write_text("\n".join(lines))
    assert clicks_in(tmp_path) == [("11", START, "501"), ("12", START + 3, "502")]


def test_translations_in_zips(tmp_path, data):
    articles = Split(data / "train").articles
    rows = pl.DataFrame({"nid": articles.ids, "title": [f"Habari {i}" for i in articles.ids]})
    with zipfile.ZipFile(tmp_path / "xMINDsmall_train.zip", "w") as archive:
        archive.writestr("xMINDsmall_train/news.tsv", rows.write_csv(separator="\t"))
    for titles in (tmp_path, tmp_path / "xMINDsmall_train.zip"):
        translated = Split(data / "train", DataOptions(titles=titles)).articles
        assert translated.titles == rows["title"].to_list()
