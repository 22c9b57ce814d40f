"""From a catalogue and its readers to a trained recommender, by any method."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fednews.server.config.presets import AGELESS_MODEL
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture, trainable
from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.recommending.recommender import Recommender
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.given_vectors import open_encoder
from fednews.server.text.reader import TextReader
from fednews.server.training.checkpoint import RunState
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import require_small_delta
from fednews.shared.progress import Progress, silent
from fednews.simulations.config import Config
from fednews.simulations.devices.transports import SimulatedTransport
from fednews.simulations.log import Log
from fednews.simulations.methods.method import Method, PrivacyStatement
from fednews.simulations.results import TrainingResult
from fednews.simulations.training.drift import encoder_drift
from fednews.simulations.training.history import History
from fednews.simulations.training.round_loop import train
from fednews.simulations.training.server_side import ServerSide

STAND_IN_TIMES = "publication times, taken to be the hour when each article was first shown"
STAND_IN_PRESENCE = "who was online when, taken from the times of the scored impressions"
# A log that is sent whole has a number for each article, a time for each impression, and labels.
ARTICLE_BYTES = 4
TIME_BYTES = 8


def check_pairing(config: Config) -> None:
    """Refuse options that a run could not honour, before anything is read or downloaded."""
    config.refuse_unread()
    require_small_delta(config.delta)
    if config.dropout_rate == 1:
        raise InputError("with dropout_rate at 1 no device would take part; lower it")
    if config.strategy:
        from fednews.simulations.flower.strategies import find_strategy

        find_strategy(config.strategy)
    method = config.method_class
    model = config.model
    parts = architecture(model)
    if parts.personal_news and not method.supports.personal_news:
        raise InputError(
            f"{model} cannot train under {method.name}: its news vectors depend on the reader, and "
            f"{method.name} gives every client the same ones. Use central, central-dp or fedrec"
        )
    if config.masks and not method.supports.masks:
        raise InputError(f"{method.name} has no secure aggregation, so masks cannot be set")
    if config.attackers and not (method.supports.device_budgets or method.supports.trending):
        raise InputError(f"attackers lie in noisy sums, and {method.name} asks for none")
    reads_words = parts.news is not None and "encoder" not in parts.reads
    if config.encoder_layers and reads_words:
        raise InputError(f"{model} reads word vectors, and so has no encoder_layers to train")
    if parts.news and not config.is_default("directions"):
        raise InputError(f"{model} trains all the values of a news vector, so has no directions")
    if config.word_vectors and not reads_words:
        raise InputError(f"{model} reads the pretrained encoder, and so takes no word_vectors")


def untrained(
    catalogue: Articles, config: Config, hardware: Hardware, progress: Progress = silent
) -> tuple[Recommender, Encoded]:
    """Return a recommender and the catalogue encoded."""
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
    recommender = Recommender(
        config.model, default, config.max_history, reader, config.seed or 0, config.residual
    )
    if reader:
        encoded = recommender.begin(catalogue, progress)
    return recommender, encoded


def floor_of(untrained: Recommender) -> Recommender:
    """Return the default model with no training and no ages, on the same encoder."""
    return Recommender(AGELESS_MODEL, untrained.news.default, untrained.max_history)


def fit(
    recommender: Recommender,
    encoded: Encoded,
    config: Config,
    readers: SimulatedTransport | Log,
    checkpoint: RunState,
    progress: Progress,
    conditions: Sequence[str] = (),
    log: Log | None = None,
    history: History | None = None,
) -> TrainingResult:
    """Train in place, on clients or on their pooled log, and return what run.json says of it.

    `conditions` are what the data's reader took from the logs, and treated as public. The
    clients' `log` is needed if it decides who meets in a round.
    """
    if not config.train_news:
        recommender.news.requires_grad_(False)
    if not trainable(recommender):
        raise InputError(f"{config.model} has no weights to train, in its user or its news encoder")
    method = config.method_class(config)
    if isinstance(readers, Log):
        return _on_pooled_log(method, recommender, encoded, readers, progress, history)
    method.check(readers.readers)
    server = ServerSide(recommender, encoded, config, readers, log)
    train(method, server, checkpoint, progress, history)
    tally = checkpoint.tally
    if not tally.completed:
        checkpoint.discard()
        raise InputError(f"every round was abandoned, so nothing was learnt. {method.advice()}")
    privacy = _conditional(method.privacy(server), server, conditions)
    _require_as_asked(method, privacy)
    traffic = method.traffic(server)
    return {
        "readers": server.readers,
        "rounds": config.rounds,
        "abandoned_rounds": config.rounds - tally.completed,
        "stopped_early": tally.refusal,
        "privacy": privacy.as_json(),
        "cost": {
            "client_updates": tally.updates,
            "train_seconds": tally.seconds,
            "bytes_per_client_round": int(traffic.bytes_per_round),
            "bytes_per_reader": round(tally.updates * traffic.bytes_per_round / server.readers),
            "catalogue_bytes": int(traffic.bytes_once),
        },
        "encoder_drift": encoder_drift(recommender, encoded),
    }


def _require_as_asked(method: Method, privacy: PrivacyStatement) -> None:
    """Reports plot a method that reads `epsilon` at the ε that it was asked for."""
    asked = method.config.epsilon
    stated = math.inf if privacy.epsilon is None else privacy.epsilon
    if "epsilon" in method.reads and stated > 1.001 * asked:
        raise InputError(
            f"{method.name} reads epsilon, which is {asked:g}, but its `privacy` states {stated:g}"
        )


def _conditional(
    privacy: PrivacyStatement, server: ServerSide, of_data: Sequence[str]
) -> PrivacyStatement:
    """Add to a guarantee all that the simulation read off the logs, and treated as public."""
    conditions = list(of_data)
    if privacy.conditional_on:
        conditions.append(privacy.conditional_on)
    if "ages" in server.recommender.architecture.reads or server.config.trending_share:
        conditions.append(STAND_IN_TIMES)
    if server.config.trending_share and server.config.availability == "visits":
        conditions.append(STAND_IN_PRESENCE)
    if server.config.attendance == "log":
        conditions.append("who was online in which round, taken from the training log's times")
    if server.config.cohorts_by != "chance":
        conditions.append(f"each reader's {server.config.cohorts_by}, by which rounds were formed")
    if server.config.dropout_by == "activity":
        conditions.append("how active each reader is, which decides who drops out")
    if privacy.epsilon is None:
        return privacy
    return replace(privacy, conditional_on="; ".join(conditions))


def _on_pooled_log(
    method: Method,
    recommender: Recommender,
    encoded: Encoded,
    log: Log,
    progress: Progress,
    history: History | None,
) -> TrainingResult:
    sent = _log_bytes(log)
    seconds_scoring = 0.0

    def after_epoch(done: int, epochs: int) -> None:
        nonlocal seconds_scoring
        if history and history.is_due(done, epochs):
            paused = time.perf_counter()
            history.add(done, epochs, epsilon=None if done else 0.0, sent=sent if done else 0)
            seconds_scoring += time.perf_counter() - paused

    start = time.perf_counter()
    epochs = method.train_pooled(recommender, encoded, log, progress, after_epoch)
    after_epoch(epochs, epochs)
    return {
        "readers": log.readers,
        "rounds": epochs,
        "abandoned_rounds": 0,
        "stopped_early": None,
        "privacy": PrivacyStatement().as_json(),
        "cost": {
            "client_updates": 0,
            "train_seconds": time.perf_counter() - start - seconds_scoring,
            "bytes_per_client_round": 0,
            "bytes_per_reader": round(sent / log.readers),
            "catalogue_bytes": 0,
        },
        "encoder_drift": encoder_drift(recommender, encoded),
    }


def _log_bytes(log: Log) -> int:
    """Return what readers send if the server collects their logs, each history only once."""
    longest_history = np.zeros(log.readers, np.int64)
    np.maximum.at(longest_history, log.reader, log.history.lengths)
    shown = len(log.candidates.values)
    return ARTICLE_BYTES * (int(longest_history.sum()) + shown) + shown + TIME_BYTES * len(log)
