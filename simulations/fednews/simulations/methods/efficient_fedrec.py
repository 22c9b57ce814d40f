"""Efficient-FedRec (Yi et al., 2021): clients run the user model on their group's news vectors.

It has no differential privacy. Secure aggregation hides who in a group had an article, but the
server learns every article that any of them had.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from fednews.server.config.privacy import TOLERANCE_OPTIONS
from fednews.shared.errors import InputError
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.plan import Plan
from fednews.shared.protocol.rounds import PlainSum, Query
from fednews.simulations.methods.method import (
    Method,
    MethodOptions,
    PrivacyStatement,
    Readers,
    Supports,
    Total,
    Traffic,
    Trust,
)

if TYPE_CHECKING:
    from torch import Tensor

    from fednews.simulations.config import Config
    from fednews.simulations.methods import ClientSide, ServerSide

UNION = "union"
# Under masks, values are sent as integers, and a longer vector than this is scaled down.
MASKED_NORM = 1000.0
# Activations kept for the backward pass, in tokens × layers × width; about 6 GB. Any more articles
# are encoded a second time.
KEPT_VALUES = 70_000_000


class EfficientFedRecOptions(MethodOptions):
    """The options of `efficient-fedrec`."""

    group_size: int = Field(
        50, ge=2, description="The number of readers in one round of efficient-fedrec."
    )


class EfficientFedRec(Method):
    """A group first reveals the union of its articles, and then trains on those vectors alone."""

    name = "efficient-fedrec"
    summary = (
        "Efficient-FedRec: the server keeps the news model, and groups of devices send exact "
        "gradients. It has no ε."
    )
    trust = Trust(
        trusts="The server", server_sees="Every article that a group read, and its exact gradient"
    )
    supports = Supports(masks=True, personal_news=False)
    options = EfficientFedRecOptions
    reads = ("rounds", *TOLERANCE_OPTIONS)
    preset = {"model": "plm-nr", "rounds": 2000}
    preset_by_model = {
        "plm-nr": {
            "encoder": "google-bert/bert-base-uncased",
            "encoder_layers": 6,
            "learning_rate": 5e-5,
            "encoder_learning_rate": 5e-5,
            "max_candidates": 21,
        }
    }
    saves_every_round = False

    @classmethod
    def unread(cls, config: Config) -> dict[str, str]:
        """Dropouts and colluders matter only to secure aggregation."""
        if config.masks:
            return {}
        return dict.fromkeys(TOLERANCE_OPTIONS, f"{cls.name} reads it only with masks")

    def check(self, readers: int) -> None:
        """A group cannot be larger than the roster."""
        if self.config.group_size > readers:
            raise InputError(f"group_size is above the {readers:,} readers")

    def start(self, server: ServerSide) -> None:
        """Share the model, and begin to count the unions' articles and the unions."""
        server.share_model()
        server.state["unions"] = np.zeros(2, np.int64)

    def client_step(
        self, clients: ClientSide, query: Query, readers: Readers, draws: np.random.Generator
    ) -> Total:
        """Each marks its articles with random values, or sends its gradient times its samples."""
        users = clients.user_model
        if query.step == UNION:
            marks = np.zeros(query.length, np.float32)
            for reader in readers:
                articles = users.articles_of(reader)
                marks[articles] += draws.uniform(1, 2, len(articles))
            return marks
        total = users.gradient_sum(query.weights, query.articles, readers)
        return np.append(total, np.float32(users.samples(readers).sum()))

    def server_step(self, server: ServerSide, number: int) -> int:
        """Find the group's union, send its vectors, and take their gradient into the news model."""
        import torch

        from fednews.server.models.architecture import trainable
        from fednews.server.training.optimisers import set_gradients
        from fednews.simulations.training.server_side import flatten

        group = server.sample(number, self.config.group_size)
        marks = self._sum(server, Query(number, UNION, len(server.encoded.ids)), group)
        union = np.flatnonzero(marks.total)
        if not len(union):
            return 0
        server.state["unions"] += [len(union), 1]

        server.recommender.zero_grad()
        vectors, backpropagate = _encode(server, union)
        user = trainable(server.recommender.user)
        weights = np.concatenate([flatten(user), vectors.cpu().numpy().ravel()])
        query = Query(number, "gradient", len(weights) + 1, weights, articles=union)
        answer = self._sum(server, query, group)
        samples = answer.total[-1]
        if samples < 0.5:
            return 0
        gradient = torch.from_numpy(answer.total[:-1] / samples).to(vectors)
        set_gradients(user, gradient[: -vectors.numel()])
        backpropagate(gradient[-vectors.numel() :].view_as(vectors))
        server.optimisers.step(1)
        return answer.devices

    def privacy(self, server: ServerSide) -> PrivacyStatement:
        """There is no ε, so say what the server learnt."""
        union = _mean_union(server)
        return PrivacyStatement(
            revealed=(
                f"No differential privacy. Each round the server learns the {union:,} articles, on "
                f"average, that a group of {self.config.group_size} clicked or was shown, and "
                "their exact gradients. Two groups with one reader in common give away that "
                "reader's history."
            ),
            details={"mean_union": union},
        )

    def traffic(self, server: ServerSide) -> Traffic:
        """Count the marks for the union, and then weights and vectors both ways, but no masking."""
        recommender = server.recommender
        user = sum(each.numel() for each in recommender.user.parameters() if each.requires_grad)
        vectors = _mean_union(server) * recommender.news.dim
        return Traffic(bytes_per_round=4 * len(server.encoded.ids) + 8 * (user + vectors))

    def advice(self) -> str:
        """Without masks, a round is abandoned only if its readers have no samples."""
        if self.config.masks:
            return super().advice()
        return "No reader who was asked had anything to train on: raise group_size or rounds"

    def _sum(self, server: ServerSide, query: Query, group: Readers) -> PlainSum:
        """Masks cancel, so a simulation skips them unless it is asked not to."""
        config = self.config
        if not server.transport.masked:
            return server.plain_sum(query, group)
        without_noise = Plan(
            budget=Budget(math.inf, config.delta),
            readers=len(group),
            rounds=2 * config.rounds,  # each has two sums
            max_participations=2 * config.rounds,
            length=query.length,
            clip=MASKED_NORM,
            tolerated_dropouts=config.tolerated_dropouts,
            tolerated_colluders=config.tolerated_colluders,
            min_cohort=2,
            max_cohort=len(group),
            local=False,
        )
        pooled = server.noisy_sum(query, without_noise, [group])
        return PlainSum(pooled.total, pooled.devices)


def _encode(server: ServerSide, union: Readers) -> tuple[Tensor, Callable[[Tensor], None]]:
    """Return the union's vectors, and what takes their gradient into the news model."""
    import torch

    news = server.recommender.news
    encoded = server.encoded
    articles = torch.from_numpy(union).to(encoded.categories.device)
    layers = len(news.upper.layers) if news.upper else 1
    tokens_left = KEPT_VALUES // (layers * len(news.default.centre))
    vectors = torch.empty(len(articles), 1 + news.dim, device=articles.device)
    parts = []
    for places in encoded.chunks(articles):
        tokens_left -= int(encoded.states.lengths[articles[places]].sum())
        with torch.set_grad_enabled(tokens_left > 0):
            part = news(encoded, articles[places])
        vectors[places] = part.detach()
        parts.append((places, part))

    def backpropagate(gradient: Tensor) -> None:
        if not any(weight.requires_grad for weight in news.parameters()):
            return
        for places, part in parts:
            if not part.requires_grad:
                part = news(encoded, articles[places])
            part.backward(gradient[places])

    return vectors, backpropagate


def _mean_union(server: ServerSide) -> int:
    articles, unions = server.state["unions"]
    return int(articles // max(1, unions))
