"""One run, from data to a run folder."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fednews.server.checkpoint import Checkpoint, open_checkpoint
from fednews.server.hardware import Hardware
from fednews.server.learner import Learner
from fednews.server.news_model import Encoded, NewsModel
from fednews.server.recommender import Recommender, restart_news
from fednews.server.round_loop import train
from fednews.server.text_encoder import TextEncoder
from fednews.shared.aggregation.framing import round_bytes
from fednews.shared.catalogue import Articles
from fednews.shared.progress import Progress, silent
from fednews.shared.rounds import Transport
from fednews.simulations import run_folder
from fednews.simulations.budget import NO_PRIVACY, describe_privacy
from fednews.simulations.central import train_central
from fednews.simulations.config import Config
from fednews.simulations.host import InProcess
from fednews.simulations.log import Log
from fednews.simulations.metrics import measure
from fednews.simulations.mind import find_split, has_split, read_articles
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

    Clients run in this process, unless `connect` gives another way to them. If an earlier call
    with the same arguments was cut short, this one goes on from its checkpoint.
    """
    data, out, config = Path(data), Path(out), config or Config()
    run_folder.check_destination(out, overwrite)
    hardware = Hardware.choose(config.device, config.precision)
    catalogue = read_articles(find_split(data, "train"))
    transport = None
    if config.method != "central":
        transport = (
            connect()
            if connect
            else InProcess(training_log(data, config.holdout), config, hardware)
        )
        config.plan(transport.readers, length=1)  # refuse before articles are encoded
    deployed = transport is not None and transport.deployed
    if deployed:
        config.check_deployable()
    # A real server need not hold any log.
    dev = None if deployed and not has_split(data, "dev") else scoring_log(data, config.holdout)
    pooled = None if transport else training_log(data, config.holdout)

    recommender, encoded = untrained(catalogue, config, hardware, progress)
    terms = _terms(config, data, catalogue, recommender, transport)
    with open_checkpoint(run_folder.unfinished(out), terms, overwrite) as checkpoint:
        if checkpoint.tensors:
            encoded = _refit(recommender, catalogue, checkpoint)
        scorer = _Scorer(recommender, dev, progress)
        floor = scorer.metrics()
        if transport:
            training = _federated(recommender, encoded, transport, config, checkpoint, progress)
        elif pooled:
            training = _central(recommender, encoded, pooled, config, progress)
        report = {
            "format": run_folder.FORMAT,
            "method": config.method,
            "model": config.model,
            "data": str(data.resolve()),
            "scored": dev and ("last training day" if config.holdout else "dev"),
            "protocol": "static",
            "seeded": config.seed is not None,
            "deployed": deployed,
            "masked": transport is not None and (deployed or config.masks),
            "hardware": {"device": hardware.device.type, "precision": hardware.precision},
            "metrics": scorer.metrics(),
            "floor": floor,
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


class _Scorer:
    def __init__(self, recommender: Recommender, log: Log | None, progress: Progress) -> None:
        self._recommender, self._log = recommender, log
        self._encoded = log and recommender.news.encode(log.articles, progress)

    def metrics(self) -> Report | None:
        if not (self._log and self._encoded):
            return None
        scores = score(self._recommender, self._encoded, self._log)
        return asdict(measure(scores, self._log.candidates, self._log.labels))


def _terms(
    config: Config,
    data: Path,
    catalogue: Articles,
    recommender: Recommender,
    transport: Transport | None,
) -> Report:
    """Return what must be unchanged for a run to go on from a checkpoint."""
    free = {"device", "precision", "stage_timeout", "join_timeout"}
    return config.model_dump(exclude=free) | {
        "encoder": recommender.news.encoder.fingerprint,
        "data": str(data.resolve()),
        "catalogue": hashlib.sha256(repr(catalogue).encode()).hexdigest(),
        "roster": transport and [transport.readers, transport.deployed],
    }


def _refit(recommender: Recommender, catalogue: Articles, checkpoint: Checkpoint) -> Encoded:
    """Take the checkpoint's centring and basis: another machine may fit slightly different ones."""
    news = recommender.news
    recommender.news = restart_news(
        news.encoder, news.categories, news.vector_step, checkpoint.tensors
    )
    return recommender.news.encode(catalogue)


def _federated(
    recommender: Recommender,
    encoded: Encoded,
    transport: Transport,
    config: Config,
    checkpoint: Checkpoint,
    progress: Progress,
) -> Report:
    learner = Learner(recommender, encoded, config)
    plan = config.plan(transport.readers, learner.length)
    train(learner, plan, transport, checkpoint, progress)
    tally = checkpoint.tally
    return {
        "readers": plan.readers,
        "rounds": plan.rounds,
        "abandoned_rounds": plan.rounds - tally.completed,
        "stopped_early": tally.refusal,
        "privacy": describe_privacy(plan),
        "cost": {
            "client_updates": tally.updates,
            "train_seconds": tally.seconds,
            # The weights, and then the protocol, whether or not this run skipped it.
            "bytes_per_client_round": 4 * plan.length
            + max(map(round_bytes, plan.mechanisms.values())),
            "catalogue_bytes": learner.publication.epoch.size,
        },
    }


def _central(
    recommender: Recommender, encoded: Encoded, log: Log, config: Config, progress: Progress
) -> Report:
    start = time.perf_counter()
    train_central(recommender, encoded, log, config, config.seed, progress)
    return {
        "readers": log.readers,
        "rounds": config.epochs,
        "abandoned_rounds": 0,
        "stopped_early": None,
        "privacy": NO_PRIVACY,
        "cost": {
            "client_updates": 0,
            "train_seconds": time.perf_counter() - start,
            "bytes_per_client_round": 0,
            "catalogue_bytes": 0,
        },
    }
