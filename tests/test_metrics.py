import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_auc_score

from fednews.simulations.log import Ragged
from fednews.simulations.metrics import measure, ranks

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


def test_ranks_follow_scores_and_then_the_tie_break():
    values, candidates, _ = arrays([[(0, 0), (2, 0), (0, 0)], [(-1, 0), (-3, 0)]])
    assert ranks(values, candidates, np.uint32([9, 5, 1, 0, 0])).tolist() == [3, 1, 2, 1, 2]
