"""The clients' side of the methods that only a simulation runs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from fednews.server.models.architecture import set_dropout, trainable
from fednews.server.recommending.article_table import ArticleTable, News
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.shared.privacy.clipping import clip_factors
from fednews.shared.protocol.rounds import Task
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import Examples, Readers
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log

Total = NDArray[np.floating]


class TaskClients:
    def __init__(
        self, log: Log, recommender: Recommender, config: Config, encoded: Encoded | None
    ) -> None:
        self._log, self._recommender, self._config, self._encoded = (
            log,
            recommender,
            config,
            encoded,
        )

    def sum(self, task: Task, readers: Readers, draws: np.random.Generator) -> Total:
        """Return the sum of what these readers send."""
        raise NotImplementedError

    @cached_property
    def _clients(self) -> VirtualClients:
        encoded = self._encoded or self._recommender.news.encode(self._log.articles)
        return VirtualClients.on_whole_model(self._log, self._recommender, encoded, self._config)


class CentralDPClients(TaskClients):
    """Each sends the mean of the gradients along its local steps, clipped."""

    def sum(self, task: Task, readers: Readers, draws: np.random.Generator) -> Total:
        config = self._config
        if config.local_steps == 1:
            return self._clients.clipped_sum(task.weights, readers, config.clip)
        total = np.zeros(len(task.weights))
        for reader in readers:
            moved = np.zeros_like(task.weights)
            for _ in range(config.local_steps):
                weights = task.weights - np.float32(config.local_learning_rate) * moved
                moved += self._clients.vectors(weights, np.array([reader]))[0]
            update = moved.astype(np.float64) / config.local_steps
            if factor := clip_factors(np.linalg.norm(update[None], axis=1), config.clip)[0]:
                total += factor * update
        return total


class FedRecClients(TaskClients):
    """Each sends its noised gradient and its number of samples, by which the server weighs it."""

    def sum(self, task: Task, readers: Readers, draws: np.random.Generator) -> Total:
        clip, scale = self._config.coordinate_clip, self._config.laplace_scale
        samples, total = self._clients.samples(readers), np.zeros_like(task.weights)
        for places, gradients in self._clients.gradients(task.weights, readers):
            weights = torch.from_numpy(samples[places]).to(gradients)
            total += (weights @ gradients.nan_to_num_(0).clamp_(-clip, clip)).cpu().numpy()
        # A sum of k Laplace draws is the difference of two Gamma(k) draws.
        for weight, count in zip(*np.unique(samples[samples > 0], return_counts=True), strict=True):
            gammas = draws.standard_gamma(count, (2, len(total)), np.float32)
            total += np.float32(weight * scale) * (gammas[0] - gammas[1])
        return np.append(total, np.float32(samples.sum()))


class EfficientFedRecClients(TaskClients):
    """Each marks its articles with random values, and later sends gradients times its samples."""

    _shelve: Callable[[torch.Tensor], News]  # finds articles among this round's vectors

    def sum(self, task: Task, readers: Readers, draws: np.random.Generator) -> Total:
        if task.step == "union":
            marks = np.zeros(len(self._log.articles) + 1, np.float32)
            for articles in map(self._articles, readers):
                marks[articles] += draws.uniform(1, 2, len(articles))
            return marks[1:]
        clients, user = self._clients, trainable(self._recommender.user)
        split = sum(weight.numel() for weight in user)
        clients.load(task.weights[:split])
        device = clients.hardware.device
        union = torch.from_numpy(task.articles).to(device)
        vectors = torch.tensor(task.weights[split:], device=device).view(len(union), -1)
        article_table = ArticleTable.of(vectors.requires_grad_(), self._categories[union])
        places = torch.zeros(len(self._categories) + 1, dtype=torch.int64, device=device)
        places[union + 1] = torch.arange(1, len(union) + 1, device=device)
        self._shelve = lambda numbers: article_table[places[numbers]]
        total = torch.zeros(len(task.weights), device=device)
        for _, chunk in clients.chunks(readers):
            with clients.hardware.autocast():
                loss = clients.losses(clients.model, chunk)().sum() * chunk.impressions.shape[1]
            parts = torch.autograd.grad(
                loss, [*user, vectors], retain_graph=True, materialize_grads=True
            )
            total += torch.cat([part.flatten() for part in parts])
        return np.append(total.cpu().numpy(), np.float32(clients.samples(readers).sum()))

    def _articles(self, reader: int) -> NDArray[np.int64]:
        """Return the shelf numbers of all that a reader trains on."""
        examples = self._clients.examples
        if not examples.sizes.impressions[reader]:
            return np.zeros(0, np.int64)
        batch = examples.of_reader(reader)
        both = torch.cat([batch.history.flatten(), batch.candidates.flatten()])
        return np.asarray(both.unique().cpu(), np.int64)

    @cached_property
    def _categories(self) -> torch.Tensor:
        return self._recommender.news.default.number_categories(self._log.articles)

    @cached_property
    def _clients(self) -> VirtualClients:
        """They have the user model only."""
        recommender, config = self._recommender, self._config
        parts, hardware = recommender.architecture, recommender.news.default.encoder.hardware
        set_dropout(recommender.user, config.layer_dropout)
        examples = Examples.cut(
            self._log, self._log.articles.ids, config.shape, hardware.device, parts
        )
        values = 8 * recommender.news.dim
        return VirtualClients(
            recommender.user,
            lambda user, batch: user(*batch.with_context(*map(self._shelve, batch[:2]))),
            parts,
            examples,
            config.loss,
            values,
            hardware,
            parts.batched,
        )
