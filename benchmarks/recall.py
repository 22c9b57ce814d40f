"""How much of exact search's top 100 and 400 a private query finds, at several ε."""

import argparse
import json
import math
from pathlib import Path

import numpy as np
import torch

from fednews.server.hardware import Hardware
from fednews.server.recommending.basis import topic_centres
from fednews.shared.gateway import interests
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.randomness import Randomness
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.training.fitting import untrained

READERS = 400


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    log = Dataset(parser.parse_args().data).train.log
    recommender, encoded = untrained(log.articles, Config(vector_step=0.02), Hardware.choose("cpu"))
    content = recommender.news.epoch(encoded).vectors.content()
    basis = topic_centres(torch.from_numpy(content), interests.BASIS).numpy()
    affinity = content @ basis.T
    histories = [
        row[-50:] for row in np.split(log.history.values, log.history.starts[1:]) if len(row)
    ][:READERS]
    exact = content @ np.stack([content[row].mean(0) for row in histories]).T
    best = [np.argsort(-scores)[:400] for scores in exact.T]
    for epsilon in (1, 2, 4, 8, 16, 32, math.inf):
        mechanism = interests.query_mechanism(Budget(epsilon, 1e-6), interests.VECTORS * len(basis))
        found = {100: [], 400: []}
        for history, wanted in zip(histories, best, strict=True):
            vector = interests.describe(content[history], basis, interests.VECTORS)
            query = mechanism.privatise(vector.ravel(), Randomness()).reshape(vector.shape)
            for depth, shares in found.items():
                answer = interests.search(affinity, query, depth // interests.VECTORS)
                shares.append(np.isin(wanted[:depth], answer).mean())
        recalls = {
            f"at_{depth}": round(100 * np.mean(shares), 1) for depth, shares in found.items()
        }
        print(json.dumps({"epsilon": str(epsilon), **recalls}))
    print(json.dumps({"chance": [round(100 * depth / len(content), 1) for depth in found]}))


if __name__ == "__main__":
    main()
