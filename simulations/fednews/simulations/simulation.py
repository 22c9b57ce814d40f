"""One run, from data to a run folder."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fednews.server.checkpoint import Checkpoint, open_checkpoint
from fednews.server.hardware import Hardware
from fednews.server.methods.method import NO_PRIVACY, Method, SimulatedTransport
from fednews.server.methods.settings import PRIVATE_METHODS
from fednews.server.models.architecture import architecture
from fednews.server.news_model import Encoded, NewsModel
from fednews.server.recommender import Recommender
from fednews.server.round_loop import train
from fednews.server.text_encoder import TextEncoder
from fednews.server.text_reader import TextReader
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations import run_folder
from fednews.simulations.central import train_central
from fednews.simulations.config import Config
from fednews.simulations.evaluation import all_metrics
from fednews.simulations.host import InProcess
from fednews.simulations.log import Log
from fednews.simulations.methods import SERVERS, check_pairing
from fednews.simulations.mind import find_split, has_split, read_articles
from fednews.simulations.scoring import on_their_devices, score
from fednews.simulations.splits import scoring_log, training_log

Report = dict[str, Any]
STAND_IN_TIMES = "publication times, taken to be the hour when each article was first shown"


def simulate(
    data: Path | str,
    out: Path | str,
    config: Config | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    connect: Callable[[], SimulatedTransport] | None = None,
) -> Report:
    """Train on `data`/train, score `data`/dev, write the run folder `out`, and return run.json.

    Clients run in this process, unless `connect` gives another way to them. If an earlier call
    with the same arguments was cut short, this one goes on from its checkpoint.
    """
    data, out, config = Path(data), Path(out), config or Config()
    run_folder.check_destination(out, overwrite)
    check_pairing(config)
    hardware = Hardware.choose(config.device, config.precision)
    catalogue = read_articles(find_split(data, "train"))
    transport = _connect(data, config, hardware, connect) if config.method in SERVERS else None
    deployed = transport is not None and transport.deployed
    # A real server need not hold any log.
    dev = None if deployed and not has_split(data, "dev") else scoring_log(data, config.holdout)
    pooled = None if transport else training_log(data, config.holdout)

    recommender, encoded = untrained(catalogue, config, hardware, progress)
    terms = _terms(config, data, catalogue, recommender, transport)
    with open_checkpoint(run_folder.unfinished(out), terms, overwrite) as checkpoint:
        if checkpoint.tensors:  # another machine may have fitted a slightly different basis
            recommender = recommender.restarted(checkpoint.tensors)
            encoded = recommender.begin(catalogue, progress)
        plain = Recommender("attentive", recommender.news.default, config.max_history)
        floor = dev and _metrics(plain, dev, None, config, progress)
        if not config.train_news:
            recommender.news.requires_grad_(False)
        if transport:
            method = SERVERS[config.method](recommender, encoded, config, transport)
            training = _federated(method, checkpoint, progress)
        elif pooled:
            training = _central(recommender, encoded, pooled, config, progress)
        if "ages" in recommender.architecture.reads:
            training["privacy"] = training["privacy"] | {"conditional_on": STAND_IN_TIMES}
        report = {
            "format": run_folder.FORMAT,
            "method": config.method,
            "model": config.model,
            "data": str(data.resolve()),
            "scored": dev and ("last training day" if config.holdout else "dev"),
            "protocol": "static",
            "seeded": config.seed is not None,
            "deployed": deployed,
            "masked": transport is not None and transport.masked,
            "hardware": {"device": hardware.device.type, "precision": hardware.precision},
            "metrics": dev
            and _metrics(recommender, dev, None if deployed else data, config, progress),
            "floor": floor,
            **training,
        }
        run_folder.write_run(out, report, config, recommender, overwrite)
    return report


def untrained(
    catalogue: Articles, config: Config, hardware: Hardware, progress: Progress = silent
) -> tuple[Recommender, Encoded]:
    """Return a recommender and the catalogue encoded. The default one scores as the floor."""
    parts = architecture(config.model)
    encoder = TextEncoder(config.encoder, 0 if parts.news else config.encoder_layers, hardware)
    reader = parts.news and TextReader.fit(
        encoder, parts.reads, catalogue, config.word_vectors, config.encoder_layers
    )
    default, encoded = NewsModel.fit(encoder, catalogue, config, progress)
    recommender = Recommender(config.model, default, config.max_history, reader, config.seed or 0)
    return recommender, recommender.begin(catalogue, progress) if reader else encoded


def _connect(
    data: Path, config: Config, hardware: Hardware, connect: Callable[[], SimulatedTransport] | None
) -> SimulatedTransport:
    """Refuse what cannot be run, before articles are encoded."""
    transport = (
        connect() if connect else InProcess(training_log(data, config.holdout), config, hardware)
    )
    if transport.deployed:
        config.check_deployable()
        if "ages" in architecture(config.model).reads:
            raise InputError(f"{config.model} needs publication times, which real nodes lack")
    if config.method in PRIVATE_METHODS:
        config.plan(transport.readers, length=1)
    return transport


def _metrics(
    recommender: Recommender, log: Log, data: Path | None, config: Config, progress: Progress
) -> Report:
    own = None
    if data and recommender.architecture.personal and not recommender.reader_vectors:
        own = on_their_devices(
            recommender, training_log(data, config.holdout), log.reader_ids, config
        )
    encoded = recommender.news.encode(log.articles, progress)
    return all_metrics(score(recommender, encoded, log, own), log, recommender, encoded)


def _terms(
    config: Config,
    data: Path,
    catalogue: Articles,
    recommender: Recommender,
    transport: SimulatedTransport | None,
) -> Report:
    """Return what must be unchanged for a run to go on from a checkpoint."""
    free = {"device", "precision", "stage_timeout", "join_timeout"}
    return config.model_dump(exclude=free) | {
        "encoder": recommender.news.default.encoder.fingerprint,
        "data": str(data.resolve()),
        "catalogue": hashlib.sha256(repr(catalogue).encode()).hexdigest(),
        "roster": transport and [transport.readers, transport.deployed],
    }


def _federated(method: Method, checkpoint: Checkpoint, progress: Progress) -> Report:
    train(method, checkpoint, progress)
    tally, (each_round, once) = checkpoint.tally, method.traffic()
    return {
        "readers": method.transport.readers,
        "rounds": method.rounds,
        "abandoned_rounds": method.rounds - tally.completed,
        "stopped_early": tally.refusal,
        "privacy": method.privacy(),
        "cost": {
            "client_updates": tally.updates,
            "train_seconds": tally.seconds,
            "bytes_per_client_round": each_round,
            "catalogue_bytes": once,
        },
    }


def _central(
    recommender: Recommender, encoded: Encoded, log: Log, config: Config, progress: Progress
) -> Report:
    start = time.perf_counter()
    train_central(recommender, encoded, log, config, progress)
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
