"""The metrics of 73,000 impressions, beside a loop over scikit-learn's."""

import numpy as np
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from fednews.simulations.log import Ragged
from fednews.simulations.scoring.metrics import measure
from timing import best_seconds, show

IMPRESSIONS, LOOPED = 73_000, 2000


def main():
    draws = np.random.default_rng(0)
    lengths = draws.lognormal(3.2, 0.92, IMPRESSIONS).clip(2, 300).astype(np.int32)
    shown = Ragged(np.zeros(lengths.sum(), np.int32), lengths)
    scores, clicked = draws.random(lengths.sum(), np.float32), draws.random(lengths.sum()) < 0.015
    clicked[shown.starts], clicked[shown.starts + 1] = True, False

    def loop():
        for start, length in zip(shown.starts[:LOOPED], lengths, strict=False):
            truth, own = clicked[start : start + length], scores[start : start + length]
            roc_auc_score(truth, own), average_precision_score(truth, own)
            ndcg_score([truth], [own], k=5), ndcg_score([truth], [own], k=10)

    seconds = best_seconds({"ours": lambda: measure(scores, shown, clicked), "loop": loop}, 1)
    looped = seconds["loop"] * IMPRESSIONS / LOOPED
    ratio = round(looped / seconds["ours"])
    show(
        {"seconds": round(seconds["ours"], 2), "loop, scaled up": round(looped), "ratio": ratio},
        False,
    )


if __name__ == "__main__":
    main()
