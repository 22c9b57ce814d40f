"""One run, from data to a run folder."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fednews.server.hardware import Hardware
from fednews.server.learner import Learner
from fednews.server.news_model import Encoded, NewsModel
from fednews.server.recommender import Recommender
from fednews.server.round_loop import train
from fednews.server.text_encoder import TextEncoder
from fednews.shared.catalogue import Articles
from fednews.shared.mechanism import WORD_BITS
from fednews.shared.progress import Progress, silent
from fednews.shared.rounds import Transport
from fednews.simulations import run_folder
from fednews.simulations.budget import NO_PRIVACY, describe_privacy
from fednews.simulations.central import train_central
from fednews.simulations.config import Config
from fednews.simulations.host import InProcess
from fednews.simulations.metrics import measure
from fednews.simulations.mind import find_split, read_articles
from fednews.simulations.scoring import score
from fednews.simulations.splits import scoring_log, training_log

Report = dict[str, Any]


def simulate(
    data: Path | str,
    out: Path | str,
    config: Config | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    connect: Callable[[], Transport] | None = None,
) -> Report:
    """Train on `data`/train, score `data`/dev, write the run folder `out`, and return run.json.

    Clients run in this process, unless `connect` gives another way to them.
    """
    data, out, config = Path(data), Path(out), config or Config()
    run_folder.check_destination(out, overwrite)
    hardware = Hardware.choose(config.device, config.precision)
    catalogue = read_articles(find_split(data, "train"))
    dev = scoring_log(data, config.holdout)
    method: _Central | _Federated
    if config.method == "central":
        method = _Central(data, config)
    elif connect:
        method = _Federated(connect(), config)
    else:
        method = _Federated(InProcess(training_log(data, config.holdout), config, hardware), config)

    recommender, encoded = untrained(catalogue, config, hardware, progress)
    dev_encoded = recommender.news.encode(dev.articles, progress)
    floor = measure(score(recommender, dev_encoded, dev), dev.candidates, dev.labels)
    training = method.train(recommender, encoded, progress)
    metrics = measure(score(recommender, dev_encoded, dev), dev.candidates, dev.labels)

    report = {
        "format": run_folder.FORMAT,
        "method": config.method,
        "model": config.model,
        "data": str(data.resolve()),
        "scored": "last training day" if config.holdout else "dev",
        "protocol": "static",
        "seeded": config.seed is not None,
        "hardware": {"device": hardware.device.type, "precision": hardware.precision},
        "metrics": asdict(metrics),
        "floor": asdict(floor),
        **training,
    }
    run_folder.write_run(out, report, config, recommender, overwrite)
    return report


def untrained(
    catalogue: Articles, config: Config, hardware: Hardware, progress: Progress = silent
) -> tuple[Recommender, Encoded]:
    """Return a recommender that scores exactly as the floor, and the catalogue encoded."""
    encoder = TextEncoder(config.encoder, config.encoder_layers, hardware)
    news, encoded = NewsModel.fit(encoder, catalogue, config, progress)
    return Recommender(config.model, news, config.max_history), encoded


@dataclass
class _Federated:
    transport: Transport
    config: Config

    def __post_init__(self) -> None:
        self.config.plan(self.transport.readers, length=1)  # refuse before articles are encoded

    def train(self, recommender: Recommender, encoded: Encoded, progress: Progress) -> Report:
        learner = Learner(recommender, encoded, self.config)
        plan = self.config.plan(self.transport.readers, learner.length)
        self.transport.publish(learner.publication)
        start = time.perf_counter()
        updates = train(learner, plan, self.transport, progress)
        return {
            "readers": plan.readers,
            "rounds": plan.rounds,
            "privacy": describe_privacy(plan),
            "cost": {
                "client_updates": updates,
                "train_seconds": time.perf_counter() - start,
                "bytes_per_client_round": plan.length * (4 + WORD_BITS // 8),
                "catalogue_bytes": learner.publication.epoch.size,
            },
        }


class _Central:
    def __init__(self, data: Path, config: Config) -> None:
        self.log = training_log(data, config.holdout)
        self.config = config

    def train(self, recommender: Recommender, encoded: Encoded, progress: Progress) -> Report:
        start = time.perf_counter()
        train_central(recommender, encoded, self.log, self.config, self.config.seed, progress)
        return {
            "readers": self.log.readers,
            "rounds": self.config.epochs,
            "privacy": NO_PRIVACY,
            "cost": {
                "client_updates": 0,
                "train_seconds": time.perf_counter() - start,
                "bytes_per_client_round": 0,
                "catalogue_bytes": 0,
            },
        }
