"""The server's side of learning: publish an adapter, lift a gradient, take a step."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fednews.server.config.settings import Settings
from fednews.server.models.architecture import trainable
from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.optimisers import Optimiser, Optimisers, set_gradients
from fednews.shared.protocol.rounds import Publication

# A step is halved when the noise on each value of the mean gradient is this share of the clip.
TOLERABLE_NOISE = 0.02
# Devices see the news model only through a basis of about a hundred columns. So many articles
# are enough to fit that, and a round passes no others through the model.
MAX_FITTED_ARTICLES = 4096


def lift_of(rows: Tensor) -> Tensor:
    """Return the map that takes a projected gradient back to the articles with these basis rows.

    It is B diag(1 / s), or its least-squares twin if the basis was fitted to other articles.
    """
    lift: Tensor = rows @ torch.linalg.pinv(rows.T @ rows, rtol=1e-9, hermitian=True)
    return lift


class Learner:
    """Trains a recommender from the mean of devices' short gradients.

    Devices do not hold the news model. They see it through the public basis of articles (B), and
    only its first `directions` values. The learner lifts their gradient back to the whole model.
    """

    def __init__(self, recommender: Recommender, encoded: Encoded, settings: Settings) -> None:
        self.recommender = recommender
        self._encoded = encoded
        self._settings = settings
        self._user_weights = trainable(recommender.user)
        self._user_length = sum(weight.numel() for weight in self._user_weights)
        self.optimisers: Optimiser = Optimisers(recommender, settings, settings.learning_rate)
        self.begin_epoch()

    def begin_epoch(self) -> None:
        """Make the news model's present vectors those that devices hold."""
        news = self.recommender.news
        settings = self._settings
        epoch = news.epoch(self._encoded)
        if not settings.train_news:
            epoch = replace(epoch, directions=0)
        self.publication = Publication(
            epoch=epoch,
            model=self.recommender.model,
            shape=settings.shape,
            loss=settings.loss,
            layer_dropout=settings.layer_dropout,
            residual=self.recommender.residual,
        )

        device = self._encoded.categories.device
        rows = torch.from_numpy(epoch.rows()).to(device, torch.float64)
        features = self._encoded.basis_rows if isinstance(news, NewsModel) else None
        spacing = math.ceil(len(rows) / MAX_FITTED_ARTICLES) if features is None else 1
        self._fitted = torch.arange(0, len(rows), spacing, device=device)
        self.lift = lift_of(rows[::spacing])
        self._coupling: Tensor | None = None
        if features is not None:
            # With only a linear head to train, no round need pass over the catalogue.
            self._coupling = features.double().T @ self.lift
        self._base = self._in_basis() if epoch.directions else None
        self.length = self._user_length + epoch.directions * rows.shape[1]

    @torch.no_grad()
    def device_weights(self) -> NDArray[np.float32]:
        """Return the user model, and the adapter that best fits how vectors have moved."""
        parts = [weight.flatten() for weight in self._user_weights]
        if self._base is not None:
            parts.append((self._in_basis() - self._base).flatten().float())
        return torch.cat(parts).cpu().numpy()

    def backpropagate(self, gradient: Tensor) -> None:
        """Set every weight's `grad` from a gradient that is laid out as `device_weights`."""
        self.recommender.zero_grad()
        gradient = gradient.to(self.lift)
        set_gradients(self._user_weights, gradient[: self._user_length])
        if not (directions := self.publication.epoch.directions):
            return
        news = self.recommender.news
        projected = gradient[self._user_length :].view(directions, -1)
        if self._coupling is not None:
            set_gradients([news.default.head.weight], (projected @ self._coupling.T).flatten())
            return
        for chunk in self._encoded.chunks(self._fitted):
            lifted = (self.lift[chunk] @ projected.T).float()
            news(self._encoded, self._fitted[chunk], directions).backward(lifted)

    @torch.no_grad()
    def _in_basis(self) -> Tensor:
        """Return the basis's best fit to the vectors, up to what training cannot change."""
        news = self.recommender.news
        if self._coupling is not None:
            return news.default.head.weight.double() @ self._coupling
        vectors = news.vectors(self._encoded, self.publication.epoch.directions, self._fitted)
        return vectors.double().T @ self.lift

    def step(self, gradient: NDArray[np.floating], noise: float, done: float) -> None:
        """Descend the mean gradient, whose noise has this standard deviation.

        The step is smaller the larger the noise, and the larger the share of rounds `done`.
        """
        self.backpropagate(torch.from_numpy(gradient))
        damping = 1 + (noise / self._settings.clip / TOLERABLE_NOISE) ** 2
        self.optimisers.step(1 - done, damping)
