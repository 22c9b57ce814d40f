"""The two ways to aggregate on real data: accuracy, with and without devices that lie.

Give MIND for static accuracy over five seeds, or Globo with --globo for trending in short visits.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from fednews.simulations.benchmark.study import Cell, Study
from fednews.simulations.config import Config

SEEDS = 5


def static(data):
    study = Study(data, Config().reading)

    def facts(kind, seeds, **options):
        configs = [Config(seed=seed, precision="fp32", **options) for seed in range(seeds)]
        return [study.compute(Cell(kind, config)).facts for config in configs]

    def auc(runs, protocol="static"):
        return round(100 * np.mean([each[protocol]["auc"] for each in runs]), 2)

    result = {"floor": auc(facts("floor", 1))}
    for aggregation in ("cohort", "helper"):
        runs = facts("run", SEEDS, aggregation=aggregation)
        result[aggregation] = {
            "static": auc(runs),
            "attacked": auc(facts("run", SEEDS, aggregation=aggregation, attackers=0.01)),
            "replay, 30d": auc(runs, "replay"),
            "replay, 1d": auc(facts("run", SEEDS, aggregation=aggregation, horizon="1d"), "replay"),
        }
    return result


def globo(data, variants):
    defaults = {
        "seed": 0,
        "split_at": "2017-10-06",
        "aggregation": "helper",
        "availability": "visits",
    }
    study = Study(data, Config(**defaults).reading)
    for options in [{}, *map(json.loads, variants)]:
        replayed = study.compute(Cell("run", Config(**defaults | options))).facts["replay"]
        figures = {name: replayed[name] for name in ("hit10", "auc", "upload_bytes_per_visit")}
        print(json.dumps(options | figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--globo", nargs="*", metavar="JSON", help="Other options to try too.")
    args = parser.parse_args()
    if args.globo is None:
        print(json.dumps(static(args.data)))
    else:
        globo(args.data, args.globo)
