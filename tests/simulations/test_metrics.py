import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.metrics import average_precision_score, f1_score, ndcg_score, roc_auc_score

from fednews.simulations.log import Ragged
from fednews.simulations.mind import read_split
from fednews.simulations.scoring.fairness import gini
from fednews.simulations.scoring.feed_metrics import break_down, describe_feeds
from fednews.simulations.scoring.metrics import measure, ranks

scores = st.sampled_from([-1.5, -0.0, 0.0, 0.25, 2.0]) | st.floats(-9, 9, width=32)
impression = st.lists(st.tuples(scores, st.booleans()), min_size=1, max_size=14)


def arrays(impressions):
    values, clicked = zip(*itertools.chain(*impressions), strict=True)
    lengths = np.array([len(each) for each in impressions], np.int32)
    return (
        np.array(values, np.float32),
        Ragged(np.zeros(len(values), np.int32), lengths),
        np.array(clicked),
    )


@given(st.lists(impression, max_size=8))
def test_metrics_equal_scikit_learns(impressions):
    impressions = [[(1.0, True), (1.0, False), (1.0, True)], *impressions]
    result = measure(*arrays(impressions))
    pairs = [np.array(each).T[::-1] for each in impressions]
    pairs = [(labels, values) for labels, values in pairs if 0 < labels.sum() < len(labels)]
    assert (result.impressions, result.left_out) == (len(pairs), len(impressions) - len(pairs))
    assert result.auc == pytest.approx(np.mean([roc_auc_score(*pair) for pair in pairs]))
    assert result.map == pytest.approx(np.mean([average_precision_score(*pair) for pair in pairs]))
    for depth, value in [(5, result.ndcg5), (10, result.ndcg10)]:
        assert value == pytest.approx(np.mean([ndcg_score([y], [s], k=depth) for y, s in pairs]))


@given(st.lists(st.tuples(scores, st.booleans()), max_size=4))
def test_mrr_is_minds_averaged_over_every_file_order(candidates):
    candidates = [(0.25, True), (0.25, False), *candidates]
    each = []
    for order in itertools.permutations(candidates):
        labels = np.array([label for _, label in sorted(order, key=lambda pair: -pair[0])])
        each.append((labels / np.arange(1, len(labels) + 1)).sum() / labels.sum())
    assert measure(*arrays([candidates])).mrr == pytest.approx(np.mean(each))


@given(st.lists(st.booleans(), max_size=12), st.randoms())
def test_f1_is_scikit_learns_for_the_first_five(labels, draws):
    labels = [True, False, *labels]
    values = draws.sample(range(len(labels)), len(labels))
    is_predicted = np.array(values) >= len(labels) - 5
    found = measure(*arrays([list(zip(values, labels, strict=True))])).f1
    assert found == pytest.approx(f1_score(labels, is_predicted))


def test_ranks_follow_scores_and_then_the_tie_break():
    values, candidates, _ = arrays([[(0, 0), (2, 0), (0, 0)], [(-1, 0), (-3, 0)]])
    assert ranks(values, candidates, np.uint32([9, 5, 1, 0, 0])).tolist() == [3, 1, 2, 1, 2]


def test_feed_metrics_and_the_breakdown_equal_plain_loops(data):
    log, training, rng = (
        read_split(data / "dev"),
        read_split(data / "train"),
        np.random.default_rng(0),
    )
    values = rng.random(len(log.labels), np.float32)
    content = rng.normal(1, 1, (len(log.articles), 5)).astype(np.float32)
    content /= np.linalg.norm(content, axis=1, keepdims=True)
    cuts = log.candidates.starts[1:]
    rows = list(
        zip(
            *(np.split(each, cuts) for each in (log.candidates.values, log.labels, values)),
            strict=True,
        )
    )
    feeds = [shown[np.argsort(-own)[:10]] for shown, _, own in rows]
    clicks, offered = Counter(log.candidates.values[log.labels]), set(log.candidates.values)
    total = clicks.total() + len(offered)
    places = np.bincount(np.concatenate(feeds), minlength=len(log.articles))
    categories = np.array(log.articles.categories)
    on_offer = set(categories[sorted(offered)])
    assert describe_feeds(values, log, content) == pytest.approx(
        {
            "diversity": np.mean([pdist(content[feed], "cosine").mean() for feed in feeds]),
            "novelty": np.mean(
                [np.mean([np.log2(total / (1 + clicks[a])) for a in feed]) for feed in feeds]
            ),
            "coverage": len(set(np.concatenate(feeds))) / len(offered),
            "article_gini": gini(places[sorted(offered)]),
            "category_gini": gini(np.array([places[categories == c].sum() for c in on_offer])),
        },
        rel=1e-4,
    )

    parts, aucs = (
        break_down(values, log, training),
        np.array([roc_auc_score(*row[1:]) for row in rows]),
    )
    seen = {training.articles.ids[place] for place in training.candidates.values}
    known = np.array(
        [any(log.articles.ids[a] in seen for a in shown[labels]) for shown, labels, _ in rows]
    )
    middle = (log.history.lengths >= 6) & (log.history.lengths <= 20)
    for found, chosen in [
        (parts["by_articles"]["known"], known),
        (parts["by_articles"]["new"], ~known),
        (parts["by_history"]["6-20"], middle),
    ]:
        assert (found["impressions"], found["auc"]) == pytest.approx(
            (chosen.sum(), aucs[chosen].mean())
        )
