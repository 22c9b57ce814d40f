"""How much of a reader's clicks a curious server could tell, from what each method shows it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.learner import Learner, lift_of
from fednews.shared.errors import InputError
from fednews.shared.privacy.noise import skellam
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.progress import Progress, silent
from fednews.shared.protocol.rounds import Query
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.client_side import ClientSide
from fednews.simulations.devices.examples import Examples
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.generator import demo_data
from fednews.simulations.log import Log
from fednews.simulations.methods.efficient_fedrec import UNION, EfficientFedRec
from fednews.simulations.results import ServerView
from fednews.simulations.training import fitting

READERS = 1000
TARGETS = 200
Suspicion = NDArray[np.float32]  # [targets, articles]: the server's score for each


def attack_clicks(
    data: Path | str | None, config: Config, progress: Progress = silent
) -> list[ServerView]:
    """Run `exposure` on a data folder's training readers, or on generated ones."""
    log = Dataset(data or demo_data(READERS), config).training
    config = config.for_catalogue(log.articles)
    hardware = Hardware.choose(config.device, config.precision)
    recommender, encoded = fitting.untrained(log.articles, config, hardware, progress)
    return exposure(log, recommender, encoded, config)


def exposure(
    log: Log, untrained: Recommender, encoded: Encoded, config: Config
) -> list[ServerView]:
    """Attack the clicks that training reads. `encoded` is the log's catalogue.

    `told_apart` is the chance of picking the reader's click over another reader's, and `named` the
    share of the reader's clicks among as many guesses.
    """
    if log.readers < max(config.group_size, config.min_cohort):
        raise InputError(f"{log.readers} readers are too few for a group or a cohort")
    draws = np.random.default_rng(config.seed)
    log = log.with_roster(sorted(draws.permutation(log.reader_ids)[:READERS].tolist()))
    examples = Examples.cut(log, encoded.ids, config.shape, encoded.categories.device)
    targets = draws.permutation(np.flatnonzero(examples.sizes.impressions))[:TARGETS]
    clicks = [_clicks(examples, reader) for reader in targets.tolist()]
    if len(clicks) < 2:
        raise InputError("fewer than two readers have an impression to train on")

    first, later = _unions(log, untrained, encoded, config, targets=targets, draws=draws)
    bare, noised = _sums(log, untrained, encoded, config, targets)
    views = [
        (EfficientFedRec.name, "the union of one group", first),
        (EfficientFedRec.name, f"the unions of {config.cap} groups", later),
        (config.method_class.name, f"{config.cap} noisy sums, and all other readers' data", noised),
        (config.method_class.name, "the reader's own vector, were there no noise or masks", bare),
    ]
    results: list[ServerView] = []
    for method, sees, suspicion in views:
        told_apart, named = _measure(suspicion, clicks, draws)
        results.append(
            {"method": method, "server_sees": sees, "told_apart": told_apart, "named": named}
        )
    return results


def _clicks(examples: Examples, reader: int) -> NDArray[np.int64]:
    batch = examples.of_reader(reader)
    both = [batch.history.flatten().cpu(), batch.candidates[batch.clicked].cpu()]
    return np.setdiff1d(np.concatenate(both), 0).astype(np.int64) - 1


def _unions(
    log: Log,
    recommender: Recommender,
    encoded: Encoded,
    config: Config,
    targets: NDArray[np.int64],
    draws: np.random.Generator,
) -> tuple[Suspicion, Suspicion]:
    """An article is suspect if it is in each of the reader's groups, and in few others."""
    method = EfficientFedRec(config)
    clients = ClientSide(log, recommender.copy(), config, encoded)
    in_all = np.ones((len(targets), len(log.articles)), bool)
    stages = []  # each article's share of the unions, round by round
    for number in range(config.cap):
        group_of = draws.permutation(log.readers) % (log.readers // config.group_size)
        groups = [np.flatnonzero(group_of == group) for group in range(group_of.max() + 1)]
        query = Query(number, UNION, len(log.articles))
        unions = np.array([method.client_step(clients, query, each, draws) > 0 for each in groups])
        in_all &= unions[group_of[targets]]
        stages.append(unions.mean(0, np.float32))
        if number == 0:
            first = np.where(in_all, 2 - stages[0], 0)
    return first, np.where(in_all, 2 - np.mean(stages, 0), 0)


def _sums(
    log: Log,
    recommender: Recommender,
    encoded: Encoded,
    config: Config,
    targets: NDArray[np.int64],
) -> tuple[Suspicion, Suspicion]:
    """The server sends one model every round, and lifts the reader's vector to the articles."""
    learner = Learner(recommender.copy(), encoded, config.model_copy(update={"train_news": True}))
    weights = learner.device_weights()
    hardware = recommender.news.default.encoder.hardware
    clients = VirtualClients.on_held_vectors(log, learner.publication, hardware)
    vectors = clients.vectors(weights, targets)
    noised = _noised(vectors, config).astype(np.float32)
    lift = lift_of(torch.from_numpy(learner.publication.epoch.rows()).double()).float().numpy()
    start = len(weights) - learner.publication.epoch.directions * lift.shape[1]
    appeal = slice(start, start + lift.shape[1])
    return -vectors[:, appeal] @ lift.T, -noised[:, appeal] @ lift.T


def _noised(vectors: NDArray[np.float32], config: Config) -> NDArray[np.generic]:
    """Return each reader's vector from all their rounds, under only the noise that is promised."""
    length = vectors.shape[1]
    noise = Randomness.for_simulation(config.seed, "exposure")
    if config.uses_helper:
        # Rounding would only blur the vector further, and a rotation changes nothing.
        upload = config.task_plan(config.rounds, length).mechanism
        drawn = skellam(config.cap * upload.variance, vectors.size, noise)
        return np.asarray(config.cap * upload.clipped(vectors) + drawn.reshape(vectors.shape))
    mechanism = config.plan(config.min_cohort * config.rounds, length).calibrate(config.min_cohort)
    hidden = replace(mechanism, share_variance=mechanism.guaranteed_variance)
    return np.asarray(hidden.privatise(np.stack([vectors] * config.cap), noise).sum(0))


def _measure(
    suspicion: Suspicion, clicks: list[NDArray[np.int64]], draws: np.random.Generator
) -> tuple[float, float]:
    """Return the shares that were told apart, and that were named."""
    everyone = np.concatenate(clicks)
    told = []
    named = []
    order = draws.permutation(suspicion.shape[1])  # breaks ties
    for scores, own in zip(suspicion, clicks, strict=True):
        if len(others := everyone[~np.isin(everyone, own)]):
            told.append((1 + np.sign(scores[own, None] - scores[others]).mean()) / 2)
        guesses = order[np.argpartition(-scores[order], len(own) - 1)[: len(own)]]
        named.append(np.isin(guesses, own).mean())
    return float(np.mean(told or 0.5)), float(np.mean(named))
