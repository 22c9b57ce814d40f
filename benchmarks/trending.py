"""Private trending over 90 generated days, with returning readers and failed windows."""

import argparse
import json
import tempfile
from functools import partial

import numpy as np

from fednews.server.hardware import Hardware
from fednews.server.training.checkpoint import NoCheckpoint
from fednews.shared.progress import silent
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.generator import generate
from fednews.simulations.replay.walk import replay
from fednews.simulations.scoring.metrics import per_impression
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import fit, untrained

DAYS, ARTICLES = 90, 20_000  # about 140 new ones a day, and an archive
OPTIONS = {"horizon": f"{DAYS}d", "trending_window": "3h"}
WAYS = {
    # So many drop out that some cohorts fail.
    "cohort": {"trending_turns": 6, "dropout_rate": 0.18},
    "helper": {"aggregation": "helper", "availability": "visits"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", type=int, default=60_000)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        generate(scratch, args.readers, dev_days=DAYS, articles=ARTICLES)
        dataset, config = Dataset(scratch), Config(seed=0, **OPTIONS)
        training, log = dataset.training, dataset.scoring
    recommender, encoded = untrained(training.articles, config, Hardware.choose())
    fit(recommender, encoded, config, InProcess.of(training, config), NoCheckpoint(), silent)
    scorer = partial(score, recommender, recommender.news.encode(log.articles))
    static = scorer(log)
    for way, options in WAYS.items():
        configs = [Config(seed=seed, **OPTIONS | options) for seed in range(args.seeds)]
        replays = [replay(static, scorer, log, each) for each in configs]
        print(json.dumps({"aggregation": way} | gains_of(replays, static, log), ensure_ascii=False))


def gains_of(replays, static, log):
    before, *after = (
        100 * per_impression(scores, log.candidates, log.labels)["auc"]
        for scores in [static, *(scores for scores, _ in replays)]
    )
    gains, day = np.mean(after, 0) - before, (log.seconds - log.seconds.min()) // 86_400
    result = {name: replays[0][1][name] for name in ("impressions", "cohorts", "failed_cohorts")}
    for name, week in [("first week", gains[day < 7]), ("last week", gains[day >= DAYS - 7])]:
        result[name] = f"{week.mean():+.2f} ± {1.96 * week.std() / np.sqrt(len(week)):.2f}"
    return result


if __name__ == "__main__":
    main()
