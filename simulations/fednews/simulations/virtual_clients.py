"""Many readers' devices in one process, batched into tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import vector_to_parameters

from fednews.server.device_model import Batch, DeviceModel, click_losses
from fednews.server.end_to_end import own_scores
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import Architecture, architecture, set_dropout, trainable
from fednews.server.news_model import Encoded
from fednews.server.recommender import Recommender
from fednews.server.settings import Settings
from fednews.server.shelf import Shelf
from fednews.shared.rounds import Publication
from fednews.simulations.batching import clipped_sum, reader_gradients, slices
from fednews.simulations.examples import Examples
from fednews.simulations.log import Log

# The most values gathered for one chunk, which bounds its memory.
CHUNK_VALUES = {"cpu": 12_000_000, "cuda": 300_000_000}
# About what a published news encoder works through for one article.
ENCODING_VALUES = 40_000
# A reader's own vector takes a step of this size after each of their impressions.
PERSONAL_STEP = 0.1
Readers = NDArray[np.int64]
Weights = NDArray[np.float32]


@dataclass
class VirtualClients:
    """Computes what devices compute before noise. Readers are numbered as in the log."""

    model: nn.Module
    scores: Callable[[nn.Module, Batch], Tensor]
    architecture: Architecture
    examples: Examples
    loss: str
    article_values: int  # that one article costs
    hardware: Hardware
    batched: bool
    parallel: bool = False

    @classmethod
    def on_held_vectors(
        cls, log: Log, publication: Publication, hardware: Hardware
    ) -> "VirtualClients":
        epoch, parts = publication.epoch, architecture(publication.model)
        shelf = Shelf.held(epoch, hardware.device)
        model = DeviceModel(publication.model, epoch).to(hardware.device)
        set_dropout(model, publication.layer_dropout)
        examples = Examples.cut(log, epoch.ids, publication.shape, hardware.device, parts)
        return cls(
            model,
            lambda model, batch: model(shelf, batch),
            parts,
            examples,
            publication.loss,
            epoch.codes.shape[1] * (8 if parts.news else 1),
            hardware,
            parts.batched,
            parallel=not publication.layer_dropout,  # threads would share its generator
        )

    @classmethod
    def on_whole_model(
        cls, log: Log, recommender: Recommender, encoded: Encoded, settings: Settings
    ) -> "VirtualClients":
        """They take `recommender` for their own, and overwrite its weights."""
        parts, hardware = recommender.architecture, recommender.news.default.encoder.hardware
        set_dropout(recommender, settings.layer_dropout)
        return cls(
            recommender,
            lambda _, batch: own_scores(recommender, encoded, batch),
            parts,
            Examples.cut(log, encoded.ids, settings.shape, hardware.device, parts),
            settings.loss,
            ENCODING_VALUES if parts.news else 4 * recommender.news.dim,
            hardware,
            parts.batched and recommender.news.upper is None,
        )

    def clipped_sum(self, weights: Weights, readers: Readers, clip: float) -> NDArray[np.float64]:
        self.load(weights)
        chunks = [impressions for _, impressions in self.chunks(readers)]
        total = clipped_sum(
            self.model, chunks, self.losses, clip, self.hardware, self.batched, self.parallel
        )
        return total.cpu().numpy()

    def gradients(self, weights: Weights, readers: Readers) -> Iterator[tuple[Readers, Tensor]]:
        """Yield places in `readers`, and those readers' own gradients, unclipped."""
        self.load(weights)
        for places, chunk in self.chunks(readers):
            yield (
                places,
                reader_gradients(
                    self.model, chunk, self.losses, self.hardware, self.batched
                ).vectors(),
            )

    def vectors(self, weights: Weights, readers: Readers) -> Weights:
        vectors = np.zeros((len(readers), len(weights)), np.float32)
        for places, gradients in self.gradients(weights, readers):
            vectors[places] = gradients.cpu().numpy()
        return vectors

    def samples(self, readers: Readers) -> Readers:
        return self.examples.by_reader.lengths.cpu().numpy()[readers]

    def load(self, weights: Weights) -> None:
        vector_to_parameters(
            torch.tensor(weights, device=self.hardware.device), trainable(self.model)
        )

    def losses(self, model: nn.Module, impressions: Tensor) -> Callable[[], Tensor]:
        """Return what works out each reader's loss. A reader's own vector is a constant in it."""
        batch = self.examples.batch(impressions)
        if self.architecture.personal:
            zeros = torch.zeros(
                *impressions.shape, self.architecture.personal, device=impressions.device
            )
            steps = self._personal_steps(model, batch) if impressions.shape[1] > 1 else zeros
            batch = batch._replace(personal=steps.cumsum(1) - steps)  # of earlier impressions only
        return partial(self._losses, model, batch)

    def personal_vectors(self, readers: Readers) -> Tensor:
        """Return each reader's own vector after all their impressions. It is never sent."""
        vectors = torch.zeros(len(readers), self.architecture.personal)
        for places, impressions in self.chunks(readers):
            vectors[places] = (
                self._personal_steps(self.model, self.examples.batch(impressions)).sum(1).cpu()
            )
        return vectors

    def _personal_steps(self, model: nn.Module, batch: Batch) -> Tensor:
        shape = (*batch.candidates.shape[:2], self.architecture.personal)
        zeros = torch.zeros(shape, device=batch.candidates.device, requires_grad=True)
        loss = self._losses(model, batch._replace(personal=zeros)).sum() * shape[1]
        return -PERSONAL_STEP * torch.autograd.grad(loss, zeros, materialize_grads=True)[0]

    def _losses(self, model: nn.Module, batch: Batch) -> Tensor:
        return click_losses(self.scores(model, batch), batch, self.loss)

    def chunks(self, readers: Readers) -> list[tuple[Readers, Tensor]]:
        """Group readers of like size: their places in `readers`, and their impressions.

        A reader with nothing to train on is in no chunk, and so adds zeros.
        """
        by_reader, device = self.examples.by_reader, self.hardware.device
        numbers, counts = torch.tensor(readers, device=device), self.samples(readers)
        candidates, chunks = self.examples.max_candidates, []
        for count in np.unique(counts[counts > 0]).tolist():
            places = np.flatnonzero(counts == count)
            impressions = by_reader.padded(numbers[places], count)
            history = self.examples.history.lengths[impressions].amax(1)
            history, order = history.sort(descending=True, stable=True)
            places, impressions = places[order.cpu().numpy()], impressions[order]
            values = count * ((history + candidates) * self.article_values + history * candidates)
            runs = slices(values.cpu().numpy(), CHUNK_VALUES[device.type] if self.batched else 0)
            chunks += [(places[run], impressions[run]) for run in runs]
        return chunks
