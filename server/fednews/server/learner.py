"""The server's side of learning: publish an adapter, lift a gradient, take a step."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from fednews.server.models.architecture import trainable
from fednews.server.news_model import Encoded
from fednews.server.optimisers import Optimisers, set_gradients
from fednews.server.recommender import Recommender
from fednews.server.settings import Settings
from fednews.shared.rounds import Publication

# A step is halved when the noise on each value of the mean gradient is this share of the clip.
TOLERABLE_NOISE = 0.02


class Learner:
    """Devices see the news model through the basis (B) and the first `directions` values (P)."""

    def __init__(self, recommender: Recommender, encoded: Encoded, settings: Settings) -> None:
        self.recommender = recommender
        self._encoded, self._settings = encoded, settings
        self._user_weights = trainable(recommender.user)
        self._user_length = sum(weight.numel() for weight in self._user_weights)
        self.optimisers = Optimisers(recommender, settings, settings.learning_rate)
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Make the news model's present vectors those that devices hold."""
        news, settings = self.recommender.news, self._settings
        epoch = news.epoch(self._encoded)
        if not settings.train_news:
            epoch = replace(epoch, directions=0)
        self.publication = Publication(
            epoch, self.recommender.model, settings.shape, settings.loss, settings.layer_dropout
        )

        device = self._encoded.categories.device
        rows = torch.from_numpy(epoch.rows()).to(device, torch.float64)
        # B diag(1 / s), or its least-squares twin if the basis was fitted to other articles.
        self.lift = rows @ torch.linalg.pinv(rows.T @ rows, rtol=1e-9, hermitian=True)
        self._base = news.vectors(self._encoded, epoch.directions or 1)[:, : epoch.directions]
        self.length = self._user_length + epoch.directions * rows.shape[1]

    @torch.no_grad()
    def device_weights(self) -> NDArray[np.float32]:
        """Return the user model, and the adapter that best fits how vectors have moved."""
        parts = [parameters_to_vector(self._user_weights)]
        if directions := self._base.shape[1]:
            moved = self.recommender.news.vectors(self._encoded, directions) - self._base
            parts.append((moved.double().T @ self.lift).flatten().float())
        return torch.cat(parts).cpu().numpy()

    def backpropagate(self, gradient: Tensor) -> None:
        """Set every weight's `grad` from a gradient that is laid out as `device_weights`."""
        self.recommender.zero_grad()
        gradient = gradient.to(self.lift)
        set_gradients(self._user_weights, gradient[: self._user_length])
        if directions := self._base.shape[1]:
            projected = gradient[self._user_length :].view(directions, -1)
            for chunk in self._encoded.chunks():
                lifted = (self.lift[chunk] @ projected.T).float()
                self.recommender.news(self._encoded, chunk, directions).backward(lifted)

    def step(self, gradient: NDArray[np.float64], noise: float, done: float) -> None:
        """Descend the mean gradient, whose noise has this standard deviation.

        The step is smaller the larger the noise, and the larger the share of rounds `done`.
        """
        self.backpropagate(torch.from_numpy(gradient))
        self.optimisers.step(
            (1 - done) / (1 + (noise / self._settings.clip / TOLERABLE_NOISE) ** 2)
        )
