"""Ordinary training on a pooled log, in shuffled batches."""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor

from fednews.server.config.presets import DEFAULT_MODELS
from fednews.server.models.architecture import set_dropout
from fednews.server.recommending.device_model import click_losses
from fednews.server.recommending.end_to_end import pooled_scores
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import ReaderVectors, Recommender, seeded
from fednews.server.training.optimisers import Optimisers
from fednews.server.training.quality import centred_auc
from fednews.shared.progress import Progress, silent
from fednews.simulations.config import Config
from fednews.simulations.devices.examples import Examples
from fednews.simulations.log import Log
from fednews.simulations.methods.method import AfterEpoch

# Of the federated step, for momentum: there are many more steps, and gradients are not clipped.
STEP_SHARE = 0.05
# The default model gains little from more steps than this, on any log.
MOST_STEPS = 600
HELD_OUT_SHARE = 0.2


def train_central(
    recommender: Recommender,
    encoded: Encoded,
    log: Log,
    config: Config,
    progress: Progress,
    after_epoch: AfterEpoch | None = None,
) -> int:
    """Train in place, and return the number of epochs."""
    hardware = recommender.news.default.encoder.hardware
    examples = Examples.cut(
        log, encoded.ids, config.shape, hardware.device, recommender.architecture
    )
    training = _Training(encoded, log, examples, config)
    impressions = examples.by_reader.values[1:]
    epochs = config.epochs
    if config.grow and config.model in DEFAULT_MODELS and not config.encoder_layers:
        epochs = training.best_epochs(recommender, impressions)
    training.descend(recommender, impressions, epochs, progress, after_epoch)
    return epochs


@dataclass(frozen=True)
class _Training:
    encoded: Encoded
    log: Log
    examples: Examples
    config: Config

    def best_epochs(self, untrained: Recommender, impressions: Tensor) -> int:
        """Try four times the epochs for as long as that ranks the latest impressions better.

        Two epochs of a small log are only a few steps. Some logs need many more, and on others
        more would only overfit. The impressions that decide it are all from the training split.
        """
        times = torch.tensor(self.log.seconds, device=impressions.device)[impressions]
        in_time = impressions[times.argsort(stable=True)]
        held_out = math.floor(HELD_OUT_SHARE * len(in_time))
        earlier, latest = in_time.split([len(in_time) - held_out, held_out])
        steps_an_epoch = math.ceil(len(impressions) / self.config.batch_size)

        def quality(epochs: int) -> float:
            trial = untrained.copy()
            trial.news.requires_grad_(self.config.train_news)
            self.descend(trial, earlier, epochs, silent)
            return self._auc(trial, latest)

        epochs = self.config.epochs
        best = None
        while held_out and 4 * epochs * steps_an_epoch <= MOST_STEPS:
            if best is None:
                best = quality(epochs)
            longer = quality(4 * epochs)
            if longer <= best:
                break
            epochs *= 4
            best = longer
        return epochs

    def descend(
        self,
        recommender: Recommender,
        impressions: Tensor,
        epochs: int,
        progress: Progress,
        after_epoch: AfterEpoch | None = None,
    ) -> None:
        """Descend over shuffled impressions, with a step that falls to zero."""
        config = self.config
        log = self.log
        hardware = recommender.news.default.encoder.hardware
        size = recommender.architecture.personal
        owners = torch.tensor(log.reader, device=hardware.device)
        step_size = config.learning_rate * (STEP_SHARE if config.optimiser == "momentum" else 1)
        optimisers = Optimisers(recommender, config, step_size)
        own = torch.nn.Embedding.from_pretrained(
            torch.zeros(log.readers, size, device=hardware.device), freeze=False, sparse=True
        )
        own_optimiser = torch.optim.SparseAdam(own.parameters(), step_size) if size else None
        steps_an_epoch = math.ceil(len(impressions) / config.batch_size)
        if after_epoch:
            after_epoch(0, epochs)
        seed = int.from_bytes(os.urandom(7)) if config.seed is None else config.seed
        with seeded(seed, hardware.device):
            batches = [
                impressions[part]
                for _ in range(epochs)
                for part in torch.randperm(len(impressions)).split(config.batch_size)
                if len(part)
            ]
            for step, chosen in enumerate(progress(batches, "Training")):
                if step % steps_an_epoch == 0:
                    set_dropout(recommender, config.layer_dropout)
                recommender.zero_grad()
                own.zero_grad()
                batch = self.examples.pooled(chosen)
                if size:
                    batch = batch._replace(personal=own(owners[chosen, None]))
                with hardware.autocast():
                    scores = pooled_scores(recommender, self.encoded, batch)
                click_losses(scores, batch, config.loss).mean().backward()
                optimisers.step(1 - step / len(batches))
                if own_optimiser:
                    own_optimiser.step()
                done, steps_into_next = divmod(step + 1, steps_an_epoch)
                if not steps_into_next:
                    _ready_to_score(recommender, log, own)
                    if after_epoch:
                        after_epoch(done, epochs)

    @torch.no_grad()
    def _auc(self, recommender: Recommender, impressions: Tensor) -> float:
        total = 0.0
        for chosen in impressions.split(self.config.batch_size):
            batch = self.examples.pooled(chosen)
            scores = pooled_scores(recommender, self.encoded, batch)
            total += len(chosen) * float(centred_auc(scores, batch))
        return (1 + total / len(impressions)) / 2


def _ready_to_score(recommender: Recommender, log: Log, own: torch.nn.Embedding) -> None:
    """Turn dropout off, and give the model the readers' own vectors, if it has any."""
    set_dropout(recommender, 0)
    if own.embedding_dim:
        recommender.reader_vectors = ReaderVectors(log.reader_ids, own.weight.detach().cpu())
