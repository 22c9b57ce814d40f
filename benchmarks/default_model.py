"""The default model's client updates a second: batched, and one client at a time."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import DeviceModel, click_losses
from fednews.server.training.learner import Learner
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.examples import Examples
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.generator import generate
from fednews.simulations.training.fitting import untrained
from timing import best_seconds, show

LOOPED = 1000


def one_at_a_time(log, publication, weights, clip, device):
    """Ordinary autograd on each reader's own impressions, with no noise to draw."""
    article_table = ArticleTable.held(publication.epoch, device)
    model = DeviceModel(publication.model, publication.epoch).to(device)
    parameters = list(model.parameters())
    vector_to_parameters(torch.tensor(weights, device=device), parameters)
    parts = architecture(publication.model)
    examples = Examples.cut(log, publication.epoch.ids, publication.shape, device, parts=parts)
    counts = examples.by_reader.lengths[:LOOPED].tolist()

    def run():
        total = 0
        for reader, count in enumerate(counts):
            if count:
                batch = examples.of_reader(reader)
                loss = click_losses(model(article_table, batch), batch)
                vector = parameters_to_vector(torch.autograd.grad(loss, parameters))
                total += vector * (clip / vector.norm().clamp(min=clip))

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="default: 10,000 generated readers")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not args.data:
            generate(scratch, 10_000)
        log = Dataset(args.data or scratch).training
    config, hardware = Config(), Hardware.choose()
    learner = Learner(*untrained(log.articles, config, hardware), config)
    weights, readers = learner.device_weights(), np.arange(log.readers)
    clients = VirtualClients.on_held_vectors(log, learner.publication, hardware)

    def all_rounds():
        for number in range(config.rounds):
            clients.clipped_sum(weights, readers, config.clip, again=number + 1 < config.rounds)

    runs = {
        "batched": all_rounds,
        "one round": lambda: clients.clipped_sum(weights, readers, config.clip),
        "looped": one_at_a_time(log, learner.publication, weights, config.clip, hardware.device),
    }
    seconds = best_seconds(runs, 4)
    batched = config.rounds * log.readers / seconds["batched"]
    looped = min(LOOPED, log.readers) / seconds["looped"]
    result = {
        "updates_per_second": round(batched),
        "one_at_a_time": round(looped),
        "ratio": round(batched / looped, 1),
        "ratio_in_the_first_round": round(log.readers / seconds["one round"] / looped, 1),
    }
    show(result, args.json)


if __name__ == "__main__":
    main()
