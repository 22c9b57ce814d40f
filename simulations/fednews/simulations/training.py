"""From a catalogue and its readers to a trained recommender, by any method."""

import time
from collections.abc import Sequence
from typing import Any

from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture, trainable
from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.recommending.recommender import Recommender
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.given_vectors import open_encoder
from fednews.server.text.reader import TextReader
from fednews.server.training.checkpoint import NoCheckpoint
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations.config import Config
from fednews.simulations.log import Log
from fednews.simulations.methods.central import train_central
from fednews.simulations.methods.method import NO_PRIVACY, Method, SimulatedTransport
from fednews.simulations.methods.registry import SERVERS
from fednews.simulations.methods.round_loop import train

Report = dict[str, Any]
STAND_IN_TIMES = "publication times, taken to be the hour when each article was first shown"
STAND_IN_PRESENCE = "who was online when, taken from the times of the scored impressions"


def untrained(
    catalogue: Articles, config: Config, hardware: Hardware, progress: Progress = silent
) -> tuple[Recommender, Encoded]:
    """Return a recommender and the catalogue encoded. The default one scores as the floor."""
    parts = architecture(config.model)
    encoder = open_encoder(config.encoder, 0 if parts.news else config.encoder_layers, hardware)
    reader = None
    if parts.news:
        if not isinstance(encoder, TextEncoder):
            raise InputError(f"{config.model} reads the words of titles, and so needs an encoder")
        reader = TextReader.fit(
            encoder, parts.reads, catalogue, config.word_vectors, config.encoder_layers
        )
    default, encoded = NewsModel.fit(encoder, catalogue, config, progress)
    recommender = Recommender(config.model, default, config.max_history, reader, config.seed or 0)
    return recommender, recommender.begin(catalogue, progress) if reader else encoded


def floor_of(untrained: Recommender) -> Recommender:
    return Recommender("attentive", untrained.news.default, untrained.max_history)


def fit(
    recommender: Recommender,
    encoded: Encoded,
    config: Config,
    readers: SimulatedTransport | Log,
    checkpoint: NoCheckpoint,
    progress: Progress,
    conditions: Sequence[str] = (),
) -> Report:
    """Train in place, on clients or on their pooled log, and return what run.json says of it.

    `conditions` are what the data's reader took from the logs, and treated as public.
    """
    if not config.train_news:
        recommender.news.requires_grad_(False)
    if not trainable(recommender):
        raise InputError(f"{config.model} has no weights to train, in its user or its news encoder")
    if isinstance(readers, Log):
        report = _central(recommender, encoded, readers, config, progress)
    else:
        method = SERVERS[config.method](recommender, encoded, config, readers)
        report = _federated(method, checkpoint, progress)
        if not checkpoint.tally.completed:
            checkpoint.discard()
            raise InputError(_why_nothing_was_learnt(config))
    if "ages" in recommender.architecture.reads or config.trending_share:
        conditions = [*conditions, STAND_IN_TIMES]
    if config.trending_share:
        conditions = [*conditions, STAND_IN_PRESENCE]
    if conditions and report["privacy"]["epsilon"] is not None:
        report["privacy"] = report["privacy"] | {"conditional_on": "; ".join(conditions)}
    return report


def _why_nothing_was_learnt(config: Config) -> str:
    advice = "Raise tolerated_dropouts, or stage_timeout if real nodes were late"
    if config.method in ("fedrec", "efficient-fedrec") and not config.masks:
        option = "sample_rate" if config.method == "fedrec" else "group_size"
        advice = f"No reader who was asked had anything to train on: raise {option} or rounds"
    elif config.dropout_rate:
        advice = (
            f"With dropout_rate at {config.dropout_rate:g}, raise tolerated_dropouts well above "
            f"that; it is {config.tolerated_dropouts:g}"
        )
    return f"every round was abandoned, so nothing was learnt. {advice}"


def _federated(method: Method, checkpoint: NoCheckpoint, progress: Progress) -> Report:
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
    epochs = train_central(recommender, encoded, log, config, progress)
    return {
        "readers": log.readers,
        "rounds": epochs,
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
