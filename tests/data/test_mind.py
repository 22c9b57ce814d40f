import zipfile

import numpy as np
import pytest

from fednews.shared.errors import InputError
from fednews.simulations.data import delimited
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_split

NEWS = (
    'N2\tfood\tbaking\t"Rye" is back, say bakers\t\t\t[]\t[]\n'
    'N1\tsports\ttennis\t"Rain stops play\t\t\t[]\t[]\n'
    "N3\tfood\tdrinks\tCafé prices rise\t\t\t[]\t[]\n"
)
BEHAVIORS = (
    "7\tU9\t3/4/2024 1:05:09 PM\tN3 N1\tN2-1 N1-0\n"
    "8\tU10\t3/5/2024 12:00:00 AM\t\tN1-0 N3-1 N2-1\n"
    "9\tU9\t3/4/2024 9:00:00 AM\tN3\tN3-0\n"
)


def write(folder, news=NEWS, behaviors=BEHAVIORS):
    for name, text in [("news.tsv", news), ("behaviors.tsv", behaviors)]:
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    return folder


def assert_is_the_example(log):
    assert log.counts() == {"readers": 2, "impressions": 3, "clicks": 3, "articles": 3}
    assert log.articles.titles == [
        '"Rain stops play',
        '"Rye" is back, say bakers',
        "Café prices rise",
    ]
    assert log.articles.categories == ["sports", "food", "food"]
    assert (log.impression_ids.tolist(), log.reader.tolist()) == ([7, 8, 9], [1, 0, 1])
    assert log.time[:2].astype("datetime64[s]").astype(str).tolist() == [
        "2024-03-04T13:05:09",
        "2024-03-05T00:00:00",
    ]
    assert (log.history.values.tolist(), log.history.lengths.tolist()) == ([2, 0, 2], [2, 0, 1])
    assert log.candidates.values.tolist() == [1, 0, 0, 2, 1, 2]
    assert log.clicked.tolist() == [True, False, False, True, True, False]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\t\t\n").rstrip(),
        lambda text: text.replace("N3 N1", " N3  N1 ").replace("food\tb", "Food\tb"),
        lambda text: text.replace("3/4/2024 1:05:09 PM", "2024-03-04 13:05:09"),
        lambda text: text.replace('"Rye" is back, say bakers', '"""Rye"" is back, say bakers"'),
    ],
)
@pytest.mark.parametrize("block", [10, 10**6])
def test_a_split_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, save, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    assert_is_the_example(read_split(write(tmp_path, save(NEWS), save(BEHAVIORS))))


def test_header_rows_and_repeated_articles_are_passed_over(tmp_path):
    news = "My export\nid\tCategory\tsub\tTitle\ta\tb\tc\td\n" + NEWS + NEWS
    assert_is_the_example(read_split(write(tmp_path, news, "id\tuser\tTime\ta\tb\n" + BEHAVIORS)))


@pytest.mark.parametrize("inner", ["", "MINDsmall_train/"])
def test_a_zip_reads_as_its_folder(tmp_path, inner):
    with zipfile.ZipFile(tmp_path / "train.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(inner + "news.tsv", NEWS)
        archive.writestr(inner + "behaviors.tsv", BEHAVIORS)
    assert_is_the_example(read_split(tmp_path / "train.zip"))


def test_a_test_split_has_no_labels(tmp_path):
    log = read_split(write(tmp_path, behaviors=BEHAVIORS.replace("-0", "").replace("-1", "")))
    assert (log.clicked, log.candidates.values.tolist()) == (None, [1, 0, 0, 2, 1, 2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tN3\tN3-0", "\tN3", "behaviors.tsv, line 3: expected 5 tab-separated fields, found 4"),
        ("N3 N1", "N3 N77", "behaviors.tsv, line 1: the article 'N77' is not in news.tsv"),
        ("N3-1", "N{4}-1", "behaviors.tsv, line 2: the article 'N{4}' is not in news.tsv"),
        ("N3-1", "N3-2", "line 2: the candidate 'N3-2' must end in the label -0 or -1"),
        ("N3-0", "N3", "line 3: the candidate 'N3' must end in the label"),
        ("N3-0", "", "line 3: the impression has no candidates"),
        ("N2-1 N1-0", "", "line 1: the impression has no candidates"),
        ("N2\tfood", "id\ttitle\tcategory\tabstract\nN2\tfood", "in that order"),
        ("3/5/2024", "31/5/2024", "line 2: the time '31/5/2024 12:00:00 AM'"),
        ("3/5/2024", "3/5", "line 2: the time '3/5 12:00:00 AM'"),
        ("9\tU9", "7\tU9", "impression 7 repeats"),
        ("9\tU9", "x\tU9", "line 3: the impression id 'x'"),
        ("U10", "", "line 2: the impression has no reader"),
        ("\tCafé prices rise\t\t\t[]\t[]", "", "news.tsv, line 3: expected 8 tab-separated"),
        ("rise\t\t\t[]\t[]", "ri", "news.tsv, line 3: expected 8 tab-separated"),
        ("N3\tfood", "N1\tfood", "news.tsv, line 3: 'N1' is the id of another article too"),
        ("N2\tfood", "Export" + "\t" * 7 + "\nN2\tfood", "line 1: 'Export' has neither"),
        (NEWS, "N1\tfood\tbaking\t\t\t\t\t", "most articles have no title"),
        pytest.param("é", "e" * 2**20, "news.tsv, line 3: the line is over", id="long line"),
        (BEHAVIORS, "\n", "behaviors.tsv has no impressions"),
        (NEWS, "", "news.tsv has no articles"),
    ],
)
def test_bad_input_is_refused_with_its_file_and_line(tmp_path, old, new, message):
    with pytest.raises(InputError) as refusal:
        read_split(write(tmp_path, NEWS.replace(old, new), BEHAVIORS.replace(old, new)))
    assert message in str(refusal.value)


def test_missing_files_are_named(tmp_path):
    (write(tmp_path) / "behaviors.tsv").unlink()
    for split, message in [
        (tmp_path, r"behaviors\.tsv is missing"),
        (tmp_path / "absent", "absent does not exist"),
        (tmp_path / "news.tsv", "not a readable zip"),
    ]:
        with pytest.raises(InputError, match=message):
            read_split(split)


def test_a_generated_log_has_minds_shape(tmp_path):
    generate(tmp_path, readers=2000)
    train, dev = read_split(tmp_path / "train"), read_split(tmp_path / "dev")
    assert train.readers == 2000
    assert len(train) / train.readers == pytest.approx(3, abs=0.2)
    assert train.candidates.lengths.mean() == pytest.approx(37, abs=2)
    assert train.history.lengths.min() == 0
    assert train.history.lengths.max() > 10 * np.median(train.history.lengths)
    assert train.time.max() < dev.time.min()
    assert set(dev.articles.ids) - set(train.articles.ids)
    hours = np.repeat(train.time.astype("datetime64[h]").astype(float), train.candidates.lengths)
    popular = np.argsort(-np.bincount(train.candidates.values))[:100]
    assert np.median([hours[train.candidates.values == article].std() for article in popular]) < 18


def test_a_seed_repeats_a_generated_log(tmp_path):
    for name, seed in [("a", 3), ("b", 3), ("c", 4)]:
        generate(tmp_path / name, readers=1, seed=seed)
    a, b, c = ((tmp_path / name / "train" / "behaviors.tsv").read_bytes() for name in "abc")
    assert a == b != c


def test_real_mind_is_counted_as_plain_python_counts_it(mind):
    for split in ("train", "dev"):
        rows = [
            line.split("\t") for line in (mind / split / "behaviors.tsv").read_text().splitlines()
        ]
        counts = read_split(mind / split).counts()
        assert counts["readers"] == len({row[1] for row in rows})
        assert counts["impressions"] == len(rows)
        assert counts["clicks"] == sum(row[4].count("-1") for row in rows)
