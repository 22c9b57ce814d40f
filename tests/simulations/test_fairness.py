"""Groups of readers, and the spread of exposure."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import bootstrap

from fednews.simulations.conditions.readers import favourite_categories, reader_groups
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.fairness import by_readers, exposure, gini
from fednews.simulations.scoring.feed_metrics import distinct_ranks
from fednews.simulations.scoring.metrics import per_impression, scorable


@pytest.fixture(scope="module")
def log(data):
    return read_split(data / "train")


@pytest.fixture(scope="module")
def scores(log):
    draws = np.random.default_rng(0)
    appeal = draws.normal(size=len(log.articles))[log.candidates.values]
    return (appeal + draws.normal(size=len(appeal)) + log.labels).astype(np.float32)


@given(st.lists(st.integers(0, 1000), min_size=1).filter(any))
def test_gini_is_half_the_relative_mean_difference(counts):
    counts = np.array(counts)
    assert gini(counts) == pytest.approx(
        np.abs(counts[:, None] - counts).mean() / 2 / counts.mean()
    )


def test_groups_are_what_their_names_say(log):
    groups = reader_groups(log)
    lengths = np.zeros(log.readers)
    lengths[log.reader] = log.history.lengths
    assert lengths[groups["light readers"]].max() < lengths[groups["heavy readers"]].min()
    assert groups["heavy readers"].mean() == pytest.approx(1 / 3, abs=0.05)
    tastes = favourite_categories(log)
    few, many = (Counter(tastes[groups[f"{kind} tastes"]]) for kind in ("minority", "majority"))
    assert max(few.values()) <= min(many.values())
    assert 0.05 < groups["minority tastes"].mean() <= 0.2


def test_a_groups_margin_is_that_of_scipys_bootstrap_over_readers(log, scores):
    metrics = per_impression(scores, log.candidates, log.labels)
    found = by_readers(metrics, log)["heavy readers"]
    readers = log.reader[scorable(log.candidates, log.labels)]
    members = reader_groups(log)["heavy readers"]
    sums = [np.bincount(readers, w, log.readers)[members] for w in (metrics["auc"], None)]
    expected = bootstrap(sums, lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, rng=0)
    assert found["auc"] == pytest.approx(sums[0].sum() / sums[1].sum())
    assert found["auc_margin"] == pytest.approx(1.96 * expected.standard_error, rel=0.05)


def test_exposure_over_categories_and_its_margin_match_a_bootstrap(log, scores):
    is_top = distinct_ranks(scores, log) <= 10
    value, margin = exposure(is_top, log)["category_gini"]
    names, of_article = np.unique(log.articles.categories, return_inverse=True)
    counts = np.zeros((log.readers, len(names)), np.int64)
    readers = np.repeat(log.reader, log.candidates.lengths)
    np.add.at(counts, (readers[is_top], of_article[log.candidates.values[is_top]]), 1)
    draws = np.random.default_rng(0)
    resampled = [gini(draws.choice(counts, len(counts)).sum(0)) for _ in range(500)]
    assert value == pytest.approx(gini(counts.sum(0)))
    assert margin == pytest.approx(1.96 * np.std(resampled), rel=0.3)
