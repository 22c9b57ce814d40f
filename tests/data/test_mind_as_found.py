"""MIND as people have it gives the same log as the clean files, or an error with the cause."""

import csv
import gzip
import io
import json
import random
import shutil
import zipfile
from contextlib import suppress
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fednews.shared.errors import InputError
from fednews.simulations import mind
from fednews.simulations.data import building, files, log_cache
from fednews.simulations.data.dataset import Dataset, Split
from fednews.simulations.data.options import DataOptions
from fednews.simulations.evaluation import evaluate, predict
from fednews.simulations.simulation import simulate
from scenes import exact, impressions_in

HEADERS = {
    "news.tsv": ["News ID", "Category", "SubCategory", "Title", "Abstract", "URL", "A", "B"],
    "behaviors.tsv": ["Impression ID", "User ID", "Time", "History", "Impressions"],
}


@pytest.fixture(scope="module")
def clean(small_data, tmp_path_factory):
    folder = shutil.copytree(small_data, tmp_path_factory.mktemp("clean") / "MIND")
    for path in folder.glob("*/news.tsv"):
        rows = rows_of(path)
        titles = ['"Rain stops play', '"Rye" is back, say bakers', '"Quoted"', "Same", "Same"]
        for row, title in zip(rows, titles, strict=False):
            row[3] = title
        path.write_text(plain(rows), "utf-8")
    return folder


def rows_of(path):
    return [line.split("\t") for line in path.read_text("utf-8").splitlines()]


def plain(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"delimiter": "\t"} | dialect).writerows(rows)
    return text.getvalue()


def retimed(form):
    def save(name, rows):
        for row in rows if name == "behaviors.tsv" else []:
            row[2] = datetime.strptime(row[2], "%m/%d/%Y %I:%M:%S %p").strftime(form)
        return plain(rows)

    return save


def indexed(rows):
    return [[str(i), *row] for i, row in enumerate(rows)]


SAVES = {
    "pandas": lambda name, rows: saved([["", *range(len(rows[0]))], *indexed(rows)]),
    "pandas, no header": lambda name, rows: saved(indexed(rows)),
    "commas": lambda name, rows: saved([HEADERS[name], *rows], delimiter=","),
    "semicolons": lambda name, rows: (
        "\ufeff" + saved([["Export"], [], HEADERS[name], *rows], delimiter=";")
    ),
    "all quoted": lambda name, rows: saved(rows, quoting=csv.QUOTE_ALL),
    "trailing tabs": lambda name, rows: plain([*row, ""] for row in rows),
    "shuffled": lambda name, rows: plain(random.Random(0).sample(rows, len(rows))),
    "repeated": lambda name, rows: plain(rows * (2 if name == "news.tsv" else 1)),
    "four columns": lambda name, rows: plain(row[name == "behaviors.tsv" :] for row in rows),
    "iso": retimed("%Y-%m-%dT%H:%M:%S.000Z"),
    "year first": retimed("%Y/%m/%d %H:%M:%S"),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_saved_copy_reads_as_the_original(clean, tmp_path, save):
    for name in HEADERS:
        text = SAVES[save](name, rows_of(clean / "train" / name))
        (tmp_path / name).write_bytes(text.encode())
    found, original = Split(tmp_path).log, Split(clean / "train").log
    assert found.articles == original.articles
    assert found.articles.details.entities == original.articles.details.entities
    assert {'"Rain stops play', '"Quoted"'} <= {*found.articles.titles}
    assert impressions_in(found) == impressions_in(original)


def pack(split, target, inner=""):
    with zipfile.ZipFile(target, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"__MACOSX/{inner}._news.tsv", "")
        for path in split.iterdir():
            archive.write(path, inner + path.name)


def gzipped(split, target):
    target.mkdir()
    for path in split.iterdir():
        (target / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


LAYOUTS = {
    "official zips": lambda split, top: pack(split, top / f"MINDsmall_{split.name}.zip"),
    "named inner folder": lambda split, top: pack(
        split, top / f"M_{split.name}.zip", f"M_{split.name}/"
    ),
    "inner folder": lambda split, top: pack(split, top / f"{split.name}.zip", "MIND_x/"),
    "one zip": lambda split, top: pack(split, top / "all.zip", f"MIND/{split.name}/"),
    "unpacked twice": lambda split, top: shutil.copytree(split, top / f"MINDsmall_{split.name}/a"),
    "valid": lambda split, top: shutil.copytree(split, top / split.name.replace("dev", "Valid")),
    "gzip": lambda split, top: gzipped(split, top / split.name),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_found_however_they_are_packed(clean, tmp_path, layout):
    for split in clean.iterdir():
        LAYOUTS[layout](split, tmp_path)
    found = Dataset(tmp_path / "all.zip" if layout == "one zip" else tmp_path)
    assert impressions_in(found.training) == impressions_in(Dataset(clean).training)
    assert impressions_in(found.scoring) == impressions_in(Dataset(clean).scoring)
    assert "Q0" in found.training.articles.details.entity_vectors()[0]


@pytest.mark.parametrize("inner", ["", "MINDsmall_dev/"])
def test_one_splits_zip_is_inspected_as_its_folder(clean, tmp_path, fednews, inner):
    pack(clean / "dev", tmp_path / "dev.zip", inner)
    (source, *counts), (_, *expected) = (
        fednews("inspect", path).splitlines() for path in (tmp_path / "dev.zip", clean / "dev")
    )
    assert source == f"dev: {tmp_path / 'dev.zip' / inner}"
    assert counts[:4] == expected[:4]
    assert len(Dataset(clean / "train", DataOptions(dev=tmp_path / "dev.zip")).scoring)
    if inner:
        with pytest.raises(InputError, match="only a dev split"):
            Dataset(tmp_path / "dev.zip").training  # noqa: B018


def test_separate_paths_and_one_split_divided_by_time(clean):
    apart = Dataset(clean / "train", DataOptions(dev=clean / "dev"))
    assert (apart.scored, len(apart.training)) == ("dev", len(Dataset(clean).training))
    assert impressions_in(apart.scoring) == impressions_in(Dataset(clean).scoring)
    alone = Dataset(clean / "train")
    assert alone.training.time.max() < alone.scoring.time.min()
    assert len(alone.training) + len(alone.scoring) == len(apart.training)
    assert (
        Dataset(clean / "train", DataOptions(holdout=True)).scoring.time.max()
        < alone.scoring.time.min()
    )


def test_a_test_split_is_ranked_into_a_zip_and_not_scored(clean, encoder, tmp_path):
    report = simulate(clean / "train", run := tmp_path / "run", exact(encoder, method="central"))
    assert report["scored"] == "the end of the one split"
    assert evaluate(run, clean / "train")["auc"] == pytest.approx(report["metrics"]["auc"])
    test = shutil.copytree(clean / "dev", tmp_path / "MINDlarge_test")
    text = (test / "behaviors.tsv").read_text()
    (test / "behaviors.tsv").write_text(text.replace("-0", "").replace("-1", ""))
    with pytest.raises(InputError, match="has no labels"):
        evaluate(run, test)
    predict(run, test, tmp_path / "prediction.zip")
    lines = (
        zipfile.ZipFile(tmp_path / "prediction.zip").read("prediction.txt").decode().splitlines()
    )
    for line, row in zip(lines, rows_of(test / "behaviors.tsv"), strict=True):
        impression, ranks = line.split()
        assert impression == row[0]
        assert sorted(json.loads(ranks)) == [*range(1, len(row[4].split()) + 1)]


def test_xminds_titles_replace_the_english_ones(clean, tmp_path):
    ids = Split(clean / "train").articles.ids
    table = pl.DataFrame(
        {"nid": ids, "title": [f"Uutinen {id_} ääni" for id_ in ids], "abstract": ""}
    )
    table.write_parquet(tmp_path / "train.parquet.gzip", compression="gzip")
    table.head(9).write_csv(tmp_path / "news.tsv", separator="\t")
    found = Dataset(clean, DataOptions(titles=tmp_path))
    assert found.training.articles.titles == table["title"].to_list()
    assert found.training.articles.categories == Split(clean / "train").articles.categories
    with pytest.raises(InputError, match="no title for 191 articles"):
        Dataset(clean, DataOptions(titles=tmp_path / "news.tsv")).training  # noqa: B018
    table.with_columns(title="nid").write_parquet(tmp_path / "other.parquet")
    with pytest.raises(InputError, match="one language"):
        Dataset(clean, DataOptions(titles=tmp_path)).training  # noqa: B018


def other_size(data):
    ids = [row[0] for row in rows_of(data / "dev" / "news.tsv")]
    return plain([id_, "news", "", f"Story {id_}", "", "", "[]", "[]"] for id_ in ids).encode()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train/news.tsv", lambda *_: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("dev.zip", lambda *_: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("dev.zip", lambda *_: b'\xef\xbb\xbf<?xml version="1.0"?><Error>', "error page.*kaggle"),
        ("dev.zip", lambda *_: b"PK\x03\x04 and no more", "cut off"),
        ("train/behaviors.tsv", lambda old, _: old[:-3], "last line looks cut off"),
        (
            "train/behaviors.tsv",
            lambda old, _: old[: old.rindex(b"M\t")],
            "last line looks cut off",
        ),
        ("train/news.tsv", lambda old, _: old[:-2], "last line looks cut off"),
        ("train/news.tsv", lambda old, _: b"".join(old.splitlines(True)[:99]), "another size"),
        ("dev/news.tsv", lambda _, data: other_size(data), "different sizes of MIND"),
        ("train/behaviors.tsv", lambda old, _: old[:-1] + b" N1-0" * 10_000, "10,000 candidates"),
        (
            "train/behaviors.tsv",
            lambda old, _: old.replace(b"M\t", b"M\t" + b"N1 " * 100_001, 1),
            "100,000 clicks",
        ),
    ],
)
def test_what_is_not_the_data_is_refused_with_its_cause(clean, tmp_path, name, content, cause):
    data = shutil.copytree(clean, tmp_path / "data")
    if name == "dev.zip":
        shutil.rmtree(data / "dev")
        (data / name).touch()
    (data / name).write_bytes(content((data / name).read_bytes(), data))
    with pytest.raises(InputError, match=cause):
        Dataset(data).training, Dataset(data).scoring


def test_a_bomb_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FREE_SIZE", 10**6)
    (tmp_path / "news.tsv.gz").write_bytes(gzip.compress(b"\n" * 10**7))
    (tmp_path / "behaviors.tsv").touch()
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("news.tsv", b"\n" * 10**7)
    for split in (tmp_path, tmp_path / "bomb.zip"):
        with pytest.raises(InputError, match="unpacks to over"):
            mind.read_split(split)


def test_a_large_log_is_copied_only_on_request_and_the_copy_goes_with_it(
    clean, tmp_path, monkeypatch
):
    monkeypatch.setattr(log_cache, "MIN_BYTES", 0)
    monkeypatch.setenv("FEDNEWS_CACHE", str(cache := tmp_path / "cache"))
    parsed, copies, asked = [], cache / log_cache.FOLDER, DataOptions(cache_log=True)
    monkeypatch.setattr(mind, "build_log", lambda *a: parsed.append(1) or building.build_log(*a))
    split = shutil.copytree(clean / "train", tmp_path / "train")
    (cache / "logs").mkdir(parents=True)
    (cache / "logs" / f"{'0a' * 16}.npz").write_text("as release 0.3.0 left it")
    (cache / "logs" / "mine.npz").write_text("somebody else's")
    Split(split).log  # noqa: B018
    assert [path.name for path in cache.rglob("*.*")] == ["mine.npz"]

    first, second = Split(split, asked).log, Split(split, asked).log
    assert (len(parsed), impressions_in(first)) == (2, impressions_in(second))
    assert copies.stat().st_mode & 0o077 == 0
    text = (split / "behaviors.tsv").read_text()
    (split / "behaviors.tsv").write_text(text.replace("-0", "-1", 1))
    assert Split(split, asked).log.clicked.sum() == first.clicked.sum() + 1
    shutil.rmtree(split)
    Split(clean / "dev").log  # noqa: B018
    assert not list(copies.iterdir())


PIECES = [
    "\t",
    "\n",
    "\r",
    '"',
    ",",
    " ",
    "-1",
    "N1",
    ":",
    "/",
    "0",
    "{",
    "\0",
    "title",
    "٣",
    "99999999999999999999",
]


@settings(max_examples=150)
@given(
    st.sampled_from(list(HEADERS)),
    st.sampled_from(["repeated", "commas", "iso"]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(PIECES)), max_size=4),
)
def test_damaged_files_are_read_or_refused_and_never_crash(tmp_path_factory, name, save, edits):
    rows = {
        "news.tsv": [[f"N{i}", "a", "b", f'"T" {i}', "", "", "[]", "[]"] for i in (1, 2)],
        "behaviors.tsv": [[i, "U1", "3/4/2024 1:05:09 PM", "N1", "N1-0 N2-1"] for i in "12"],
    }
    folder = tmp_path_factory.mktemp("fuzz")
    for each, fields in rows.items():
        text = SAVES[save](each, fields)
        for share, cut, piece in edits if each == name else []:
            text = text[: (at := int(share * len(text)))] + piece + text[at + cut :]
        (folder / each).write_bytes(text.encode())
    with suppress(InputError):
        log = Split(folder).log
        assert log.candidates.lengths.sum() == len(log.candidates.values) > 0
