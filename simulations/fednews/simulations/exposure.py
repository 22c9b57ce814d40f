"""How much of a reader's clicks a curious server could tell, from what each method shows it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.learner import Learner
from fednews.shared.errors import InputError
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.progress import Progress, silent
from fednews.shared.protocol.rounds import Task
from fednews.simulations import training
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.examples import Examples
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.generator import demo_data
from fednews.simulations.log import Log
from fednews.simulations.methods.task_clients import EfficientFedRecClients

READERS, TARGETS = 1000, 200
Suspicion = NDArray[np.float32]  # [targets, articles]: the server's score for each


def attack_clicks(
    data: Path | str | None, config: Config, progress: Progress = silent
) -> list[dict[str, Any]]:
    """Run `exposure` on a data folder's training readers, or on generated ones."""
    log = Dataset(data or demo_data(READERS), config).training
    config = config.for_catalogue(log.articles)
    hardware = Hardware.choose(config.device, config.precision)
    return exposure(log, *training.untrained(log.articles, config, hardware, progress), config)


def exposure(
    log: Log, untrained: Recommender, encoded: Encoded, config: Config
) -> list[dict[str, Any]]:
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

    first, later = _unions(log, untrained, encoded, config, targets, draws)
    bare, noised = _sums(log, untrained, encoded, config, targets)
    views = [
        ("efficient-fedrec", "the union of one group", first),
        ("efficient-fedrec", f"the unions of {config.cap} groups", later),
        (config.method, f"{config.cap} noisy sums, and all other readers' data", noised),
        (config.method, "the reader's own vector, were there no noise or masks", bare),
    ]
    return [
        {"method": method, "server_sees": sees, **_measure(suspicion, clicks, draws)}
        for method, sees, suspicion in views
    ]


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
    clients = EfficientFedRecClients(log, recommender.copy(), config, encoded)
    in_all, stages = np.ones((len(targets), len(log.articles)), bool), []
    for number in range(config.cap):
        group_of = draws.permutation(log.readers) % (log.readers // config.group_size)
        groups = [np.flatnonzero(group_of == group) for group in range(group_of.max() + 1)]
        tasks = (Task(number, "union", members, np.zeros(0, np.float32)) for members in groups)
        unions = np.array([clients.sum(task, task.members, draws) > 0 for task in tasks])
        in_all &= unions[group_of[targets]]
        stages.append(unions.mean(0, np.float32))
        if number == 0:
            first = in_all * (2 - stages[0])
    return first, in_all * (2 - np.mean(stages, 0))


def _sums(
    log: Log,
    recommender: Recommender,
    encoded: Encoded,
    config: Config,
    targets: NDArray[np.int64],
) -> tuple[Suspicion, Suspicion]:
    """The server sends one model every round, and lifts the reader's vector to the articles."""
    learner = Learner(recommender.copy(), encoded, config.model_copy(update={"train_news": True}))
    weights, hardware = learner.device_weights(), recommender.news.default.encoder.hardware
    clients = VirtualClients.on_held_vectors(log, learner.publication, hardware)
    vectors = clients.vectors(weights, targets)
    plan = config.plan(config.min_cohort * config.rounds, len(weights))
    mechanism = plan.calibrate(config.min_cohort)
    hidden = replace(mechanism, share_variance=mechanism.guaranteed_variance)
    noise = Randomness.for_simulation(config.seed, "exposure")
    noised = hidden.privatise(np.stack([vectors] * config.cap), noise).sum(0).astype(np.float32)
    lift = learner.lift.float().cpu().numpy()
    start = len(weights) - learner.publication.epoch.directions * lift.shape[1]
    appeal = slice(start, start + lift.shape[1])
    return -vectors[:, appeal] @ lift.T, -noised[:, appeal] @ lift.T


def _measure(
    suspicion: Suspicion, clicks: list[NDArray[np.int64]], draws: np.random.Generator
) -> dict[str, float]:
    everyone, told, named = np.concatenate(clicks), [], []
    order = draws.permutation(suspicion.shape[1])  # breaks ties
    for scores, own in zip(suspicion, clicks, strict=True):
        if len(others := everyone[~np.isin(everyone, own)]):
            told.append((1 + np.sign(scores[own, None] - scores[others]).mean()) / 2)
        guesses = order[np.argpartition(-scores[order], len(own) - 1)[: len(own)]]
        named.append(np.isin(guesses, own).mean())
    return {"told_apart": float(np.mean(told or 0.5)), "named": float(np.mean(named))}
