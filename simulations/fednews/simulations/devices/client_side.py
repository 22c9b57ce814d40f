"""What a method's client step works with: each reader's examples, and gradients on them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.server.models.architecture import set_dropout, trainable
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import Query
from fednews.simulations.conditions.reliability import is_straggler
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import Examples, Readers
from fednews.simulations.devices.local_training import LocalTraining
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log

Weights = NDArray[np.float32]


class ClientSide:
    """Simulated clients that hold the whole model, as a method sees them.

    A reader's gradient is that of the mean loss over their own impressions. It is laid out as the
    server's weights. `recommender` becomes the clients' own, and its weights are overwritten.
    """

    def __init__(
        self, log: Log, recommender: Recommender, config: Config, encoded: Encoded | None = None
    ) -> None:
        if not config.train_news:
            recommender.news.requires_grad_(False)
        self._log = log
        self._recommender = recommender
        self._config = config
        self._encoded = encoded

    def gradients(self, weights: Weights, readers: Readers) -> Iterator[Weights]:
        """Yield every reader's own gradient, unclipped, in batches of [readers, weights].

        They come in no fixed order. A reader with nothing to train on has a row of zeros.
        """
        missing = len(readers)
        if missing:
            for places, gradients in self.batched.gradients(weights, readers):
                missing -= len(places)
                yield gradients.cpu().numpy()
        for _ in range(missing):
            yield np.zeros((1, len(weights)), np.float32)

    def gradient(self, weights: Weights, reader: int) -> Weights:
        """Return one reader's gradient, unclipped."""
        [gradient] = self.batched.vectors(weights, np.array([reader]))
        return np.asarray(gradient)

    def clipped_sum(self, weights: Weights, readers: Readers, clip: float) -> NDArray[np.float64]:
        """Return the sum of the readers' gradients, each clipped to this L2 norm.

        This is much faster than `gradients`, because it never forms a large model's one by one.
        """
        return self.batched.clipped_sum(weights, readers, clip)

    def local_updates(
        self,
        query: Query,
        readers: Readers,
        epochs: int,
        learning_rate: float,
        batch_size: int | None = None,
        proximal: float = 0.0,
    ) -> Iterator[tuple[Readers, Weights]]:
        """Have each reader descend from `query.weights`, on their own impressions.

        Yield some readers at a time, and how far their weights moved: [readers, weights]. Those
        with nothing to train on are left out. A straggler takes only a random part of the steps.
        """
        shares = np.ones(len(readers))
        for place in np.flatnonzero(self._is_straggler[readers]):
            shares[place] = self.draws_of(query, readers[place]).uniform()
        training = LocalTraining(self.batched, epochs, learning_rate, batch_size, proximal)
        for places, moved in training.updates(query.weights, readers, shares):
            yield readers[places], moved.cpu().numpy()

    def draws_of(self, query: Query, reader: int) -> np.random.Generator:
        """Return one reader's generator for a query. A seed repeats it, wherever they run."""
        use = ("reader", query.number, query.step, int(reader))
        key = Randomness.for_simulation(self._config.seed, *use).bytes(32)
        return np.random.default_rng(int.from_bytes(key))

    def samples(self, readers: Readers) -> NDArray[np.int64]:
        """Return how many impressions each reader trains on."""
        return self.batched.samples(readers)

    @cached_property
    def _is_straggler(self) -> NDArray[np.bool_]:
        return is_straggler(self._config, self._log.readers)

    @cached_property
    def batched(self) -> VirtualClients:
        """The same clients at the level of tensors, for work that should stay on a GPU."""
        encoded = self._catalogue
        return VirtualClients.on_whole_model(self._log, self._recommender, encoded, self._config)

    @cached_property
    def user_model(self) -> "UserModelClients":
        """The same clients with the user model alone, who are sent the news vectors."""
        floor = None
        if self._recommender.residual:  # the floor's vectors never change, so clients hold them
            articles = torch.arange(len(self._log.articles))
            floor = self._recommender.news.floor_content(self._catalogue, articles)
        return UserModelClients(self._log, self._recommender, self._config, floor)

    @cached_property
    def _catalogue(self) -> Encoded:
        return self._encoded or self._recommender.news.encode(self._log.articles)


class UserModelClients:
    """Clients that run the user model on news vectors which come with each query."""

    _table: ArticleTable  # of the present query
    _rows: Tensor  # each article's row in that table, by its number

    def __init__(
        self, log: Log, recommender: Recommender, config: Config, floor: Tensor | None
    ) -> None:
        self._floor = floor
        parts = recommender.architecture
        hardware = recommender.news.default.encoder.hardware
        set_dropout(recommender.user, config.layer_dropout)
        self._categories = recommender.news.default.number_categories(log.articles)
        self._clients = VirtualClients(
            model=recommender.user,
            scores=self._scores,
            architecture=parts,
            examples=Examples.cut(log, log.articles.ids, config.shape, hardware.device, parts),
            loss=config.loss,
            article_values=8 * recommender.news.dim,
            hardware=hardware,
            batched=parts.batched,
        )

    def articles_of(self, reader: int) -> NDArray[np.int64]:
        """Return the places in the catalogue of all the articles that a reader trains on."""
        examples = self._clients.examples
        if not examples.sizes.impressions[reader]:
            return np.zeros(0, np.int64)
        batch = examples.of_reader(reader)
        numbers = torch.cat([batch.history.flatten(), batch.candidates.flatten()]).unique()
        # Articles are numbered from 1, and 0 is padding.
        return np.asarray(numbers[numbers > 0].cpu(), np.int64) - 1

    def samples(self, readers: Readers) -> NDArray[np.int64]:
        """Return how many impressions each reader trains on."""
        return self._clients.samples(readers)

    def gradient_sum(
        self, weights: Weights, articles: NDArray[np.int64], readers: Readers
    ) -> Weights:
        """Return the gradient of the loss over all these readers' impressions.

        `weights` has the user model, and then the vectors of `articles`. So has the gradient.
        """
        clients = self._clients
        device = clients.hardware.device
        user = trainable(clients.model)
        user_length = sum(weight.numel() for weight in user)
        clients.load(weights[:user_length])
        places = torch.from_numpy(articles).to(device)
        vectors = torch.tensor(weights[user_length:], device=device).view(len(places), -1)
        self._table = ArticleTable.of(vectors.requires_grad_(), self._categories[places])
        if self._floor is not None:
            self._table = self._table.with_floor(self._floor[places])
        self._rows = torch.zeros(len(self._categories) + 1, dtype=torch.int64, device=device)
        self._rows[places + 1] = torch.arange(1, len(places) + 1, device=device)

        total = torch.zeros(len(weights), device=device)
        for _, chunk in clients.chunks(readers):
            with clients.hardware.autocast():
                loss = clients.losses(clients.model, chunk)().sum() * chunk.impressions.shape[1]
            parts = torch.autograd.grad(
                loss, [*user, vectors], retain_graph=True, materialize_grads=True
            )
            total += torch.cat([part.flatten() for part in parts])
        return total.cpu().numpy()

    def _scores(self, user: nn.Module, batch: Batch) -> Tensor:
        history = self._table[self._rows[batch.history]]
        candidates = self._table[self._rows[batch.candidates]]
        scores: Tensor = user(*batch.with_context(history, candidates))
        return scores
