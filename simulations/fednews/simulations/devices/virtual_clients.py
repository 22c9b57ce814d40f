"""Many readers' devices in one process, batched into tensors."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import vector_to_parameters

from fednews.server.config.settings import Settings
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import Architecture, architecture, set_dropout, trainable
from fednews.server.models.attentive import AttentiveUser
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch, DeviceModel, click_losses
from fednews.server.recommending.end_to_end import own_scores
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender, seeded
from fednews.shared.protocol.rounds import Publication
from fednews.simulations.devices.batching import (
    chunk_values,
    clipped_sum,
    reader_gradients,
    slices,
)
from fednews.simulations.devices.examples import Chunk, Examples, Readers
from fednews.simulations.devices.own_draws import DropoutKeys, dropping_by_reader
from fednews.simulations.devices.short_gradients import ShortGradients
from fednews.simulations.log import Log

# About what a published news encoder works through for one article.
ENCODING_VALUES = 40_000
# A reader's own vector takes a step of this size after each of their impressions.
PERSONAL_STEP = 0.1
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
    batched: bool  # whether several readers' gradients can come from one backward pass
    parallel: bool = False  # whether threads may share the chunks
    short: ShortGradients | None = None  # the default model's quicker way

    @classmethod
    def on_held_vectors(
        cls, log: Log, publication: Publication, hardware: Hardware
    ) -> "VirtualClients":
        """Return devices that hold the published article vectors, and train only their model."""
        epoch = publication.epoch
        parts = architecture(publication.model)
        article_table = ArticleTable.held(epoch, hardware.device)
        model = DeviceModel(publication.model, epoch, publication.residual).to(hardware.device)
        set_dropout(model, publication.layer_dropout)
        clients = cls(
            model=model,
            scores=lambda model, batch: model(article_table, batch),
            architecture=parts,
            examples=Examples.cut(log, epoch.ids, publication.shape, hardware.device, parts=parts),
            loss=publication.loss,
            article_values=epoch.vectors.dim * (8 if parts.news else 1),
            hardware=hardware,
            batched=parts.batched,
            # One reader at a time, dropout uses torch's generator, which threads would share.
            parallel=parts.batched or not publication.layer_dropout,
        )
        if epoch.directions <= 1:
            clients._use_short_gradients(model.user, model.adapter, article_table)
        return clients

    @classmethod
    def on_whole_model(
        cls, log: Log, recommender: Recommender, encoded: Encoded, settings: Settings
    ) -> "VirtualClients":
        """Return devices that each run the whole recommender, with its news model.

        They take `recommender` for their own, and overwrite its weights.
        """
        parts = recommender.architecture
        hardware = recommender.news.default.encoder.hardware
        batched = parts.batched and recommender.news.upper is None
        set_dropout(recommender, settings.layer_dropout)
        clients = cls(
            model=recommender,
            scores=lambda model, batch: own_scores(cast(Recommender, model), encoded, batch),
            architecture=parts,
            examples=Examples.cut(log, encoded.ids, settings.shape, hardware.device, parts=parts),
            loss=settings.loss,
            article_values=ENCODING_VALUES if parts.news else 4 * recommender.news.dim,
            hardware=hardware,
            batched=batched,
            parallel=batched and not parts.news,
        )
        if batched and recommender.news.directions == 1:
            clients._use_short_gradients(
                recommender.user, recommender.news.default.head, encoded.article_table
            )
        return clients

    def _use_short_gradients(
        self, user: nn.Module, adapter: nn.Linear | None, article_table: ArticleTable
    ) -> None:
        """Use the quicker way to gradients, if the user model is the default one."""
        if isinstance(user, AttentiveUser):
            article_table = article_table.for_many_readers(
                user.taste.in_features, self.hardware.dtype
            )
            self.short = ShortGradients(
                model=self.model,
                user=user,
                adapter=adapter,
                article_table=article_table,
                examples=self.examples,
                loss=self.loss,
                hardware=self.hardware,
            )

    def clipped_sum(
        self, weights: Weights, readers: Readers, clip: float, again: bool = False
    ) -> NDArray[np.float64]:
        """Clip each reader's gradient at `weights`, and return their sum.

        `again` says that just these readers will be asked in a later round too.
        """
        self.load(weights)
        return self.sum_in_place(readers, clip, again).cpu().numpy()

    def sum_in_place(self, readers: Readers, clip: float, again: bool = False) -> Tensor:
        """Return the clipped sum at the model's present weights, without waiting for a GPU."""
        if self.short:
            return self.short.clipped_sum(readers, clip, again)
        chunks = [chunk for _, chunk in self.chunks(readers)]
        return clipped_sum(
            self.model,
            chunks,
            self.losses,
            clip=clip,
            hardware=self.hardware,
            batched=self.batched,
            parallel=self.parallel,
        )

    def gradients(self, weights: Weights, readers: Readers) -> Iterator[tuple[Readers, Tensor]]:
        """Yield places in `readers`, and those readers' own gradients, unclipped."""
        self.load(weights)
        if self.short:
            yield np.arange(len(readers)), self.short.of(readers)
            return
        for places, chunk in self.chunks(readers):
            gradients = reader_gradients(
                self.model, chunk, self.losses, hardware=self.hardware, batched=self.batched
            )
            yield places, gradients.vectors()

    def vectors(self, weights: Weights, readers: Readers) -> Weights:
        """Return each reader's gradient at `weights`, unclipped: [readers, weights]."""
        vectors = np.zeros((len(readers), len(weights)), np.float32)
        for places, gradients in self.gradients(weights, readers):
            vectors[places] = gradients.cpu().numpy()
        return vectors

    def samples(self, readers: Readers) -> Readers:
        """Return how many impressions each reader trains on."""
        return self.examples.sizes.impressions[readers].astype(np.int64)

    def load(self, weights: Weights) -> None:
        """Put these weights into the model."""
        vector_to_parameters(
            torch.tensor(weights, device=self.hardware.device), trainable(self.model)
        )

    def losses(self, model: nn.Module, chunk: Chunk) -> Callable[[], Tensor]:
        """Return a function that computes each reader's loss: [readers].

        A reader's personal vector is a constant in it.
        """
        batch = self.examples.batch(chunk)
        impressions = chunk.impressions
        if self.architecture.personal:
            zeros = torch.zeros(
                *impressions.shape, self.architecture.personal, device=impressions.device
            )
            with self._dropping(model, chunk):
                steps = self._personal_steps(model, batch) if impressions.shape[1] > 1 else zeros
            batch = batch._replace(personal=steps.cumsum(1) - steps)  # of earlier impressions only

        def compute() -> Tensor:
            with self._dropping(model, chunk):
                return self._losses(model, batch)

        return compute

    def with_dropout(self, chunk: Chunk, readers: Readers) -> Chunk:
        """Return these readers' chunk with new keys for dropout, if the model has any."""
        if not _dropout_layers(self.model):
            return chunk
        return chunk._replace(dropout_keys=self._dropout_keys.next(readers))

    @cached_property
    def _dropout_keys(self) -> DropoutKeys:
        return DropoutKeys(len(self.examples.sizes.impressions))

    def _dropping(self, model: nn.Module, chunk: Chunk) -> AbstractContextManager[None]:
        """Return a context in which dropout follows from the keys of the chunk's readers."""
        keys = chunk.dropout_keys
        if keys is None:
            return nullcontext()
        if self.batched:
            return dropping_by_reader(_dropout_layers(model), keys)
        return seeded(int(keys) % 2**32, self.hardware.device)

    def personal_vectors(self, readers: Readers) -> Tensor:
        """Return each reader's own vector after all their impressions. It is never sent."""
        vectors = torch.zeros(len(readers), self.architecture.personal)
        for places, chunk in self.chunks(readers):
            steps = self._personal_steps(self.model, self.examples.batch(chunk))
            vectors[places] = steps.sum(1).cpu()
        return vectors

    def _personal_steps(self, model: nn.Module, batch: Batch) -> Tensor:
        """Return each impression's step of its reader's vector: [readers, impressions, size]."""
        readers, impressions, _ = batch.candidates.shape
        shape = (readers, impressions, self.architecture.personal)
        zeros = torch.zeros(shape, device=batch.candidates.device, requires_grad=True)
        # A reader's loss is a mean over impressions, and a step follows one impression's own.
        loss = self._losses(model, batch._replace(personal=zeros)).sum() * impressions
        [gradient] = torch.autograd.grad(loss, zeros, materialize_grads=True)
        return -PERSONAL_STEP * gradient

    def _losses(self, model: nn.Module, batch: Batch) -> Tensor:
        return click_losses(self.scores(model, batch), batch, self.loss)

    def chunks(self, readers: Readers) -> list[tuple[Readers, Chunk]]:
        """Group readers of like size: their places in `readers`, and their impressions.

        A reader with nothing to train on is in no chunk, and so adds zeros.
        """
        sizes = self.examples.sizes
        counts = sizes.impressions[readers]
        history = sizes.history[readers]
        candidates = sizes.candidates[readers]
        limit = chunk_values(self.hardware.device) if self.batched else 0  # 0: one reader each
        chunks = []
        kinds = 2 * counts + sizes.one_history[readers]
        for kind in np.unique(kinds[counts > 0]).tolist():
            places = np.flatnonzero(kinds == kind)
            places = places[np.argsort(-history[places], kind="stable")]
            clicks = history[places].astype(np.int64)
            shown = int(candidates[places].max())
            values = counts[places] * ((clicks + shown) * self.article_values + clicks * shown)
            for run in slices(values, limit):
                members = readers[places[run]]
                chunk = self.with_dropout(self.examples.chunk(members), members)
                chunks.append((places[run], chunk))
        return chunks


def _dropout_layers(model: nn.Module) -> list[nn.Dropout]:
    return [layer for layer in model.modules() if isinstance(layer, nn.Dropout) and layer.training]
