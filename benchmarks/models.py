"""Every model's and published method's speed, on logs of any size. Each does a little of its work.

The heaviest reader of scaling.py's logs is always among the clients and the scored.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from fednews.server.config.presets import MODELS
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import trainable
from fednews.shared.progress import silent
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import untrained
from fednews.simulations.training.pooled import train_central
from fednews.simulations.training.server_side import ServerSide, flatten
from scaling import prepare

CLIENTS, IMPRESSIONS = 50, 200


def seconds(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def few(log):
    """Some impressions from all over the log, and its last, which has 1,000 candidates."""
    chosen = np.zeros(len(log), bool)
    chosen[np.linspace(0, len(log) - 5002, IMPRESSIONS - 1).astype(int)] = chosen[-1] = True
    return log.select(chosen)


def of_model(model, data, hardware):
    config, log = Config(model=model, encoder_layers=0, epochs=1), data.training
    set_up, (recommender, encoded) = seconds(untrained, log.articles, config, hardware)
    clients = VirtualClients.on_whole_model(log, recommender.copy(), encoded, config)
    weights = flatten(trainable(recommender))
    dev = few(data.dev.log).without_unused_articles()
    scoring = seconds(score, recommender, recommender.news.encode(dev.articles), dev)[0]
    clipping = seconds(clients.clipped_sum, weights, np.arange(CLIENTS), config.clip)[0]
    pooled = seconds(train_central, recommender, encoded, few(log), config, silent)[0]
    return {
        "set_up_seconds": round(set_up, 1),
        "clipped_updates_a_second": round(CLIENTS / clipping),
        "central_impressions_a_second": round(IMPRESSIONS / pooled),
        "scored_impressions_a_second": round(IMPRESSIONS / scoring),
    }


def of_method(options, data, hardware):
    """A second round of about 50 clients."""
    log = data.training
    given = {"rounds": log.readers // CLIENTS, "encoder_layers": 0, **options}
    by_turns = options["method"] == "private"
    given |= {"max_participations": 1} if by_turns else {"sample_rate": CLIENTS / log.readers}
    config = Config(**given)
    recommender, encoded = untrained(log.articles, config, hardware)
    server = ServerSide(recommender, encoded, config, InProcess.of(log, config))
    method = config.method_class(config)
    set_up, _ = seconds(method.start, server)

    def one_round(number):
        method.wait_for_round(server, number)
        method.server_step(server, number)

    rounds = [seconds(one_round, number)[0] for number in range(2)]
    return {"set_up_seconds": round(set_up, 1), "round_seconds": round(rounds[1], 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", type=int, nargs="*", default=[500, 50_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="a folder for the generated logs")
    args, hardware = parser.parse_args(), Hardware.choose()
    methods = [
        {"method": "private", "model": "nrms"},
        {"method": "fedrec"},
        {"method": "efficient-fedrec", "encoder": Config().encoder},
    ]
    for readers in args.readers:
        with tempfile.TemporaryDirectory() as scratch:
            prepare(folder := (args.keep or Path(scratch)) / f"data-{readers}", readers)
            data = Dataset(folder)
            for model in MODELS:
                print(readers, model, json.dumps(of_model(model, data, hardware)), flush=True)
            for each in methods:
                print(
                    readers, each["method"], json.dumps(of_method(each, data, hardware)), flush=True
                )


if __name__ == "__main__":
    main()
