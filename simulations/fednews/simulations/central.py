"""The `central` method: ordinary training on pooled logs, with no privacy."""

import os

import torch

from fednews.server.device_model import click_losses
from fednews.server.end_to_end import pooled_scores
from fednews.server.methods.settings import MethodSettings
from fednews.server.models.architecture import set_dropout
from fednews.server.news_model import Encoded
from fednews.server.optimisers import Optimisers
from fednews.server.recommender import ReaderVectors, Recommender, seeded
from fednews.shared.progress import Progress
from fednews.simulations.examples import Examples
from fednews.simulations.log import Log

# Of the federated step, for momentum: there are many more steps, and gradients are not clipped.
STEP_SHARE = 0.05


def train_central(
    recommender: Recommender,
    encoded: Encoded,
    log: Log,
    settings: MethodSettings,
    progress: Progress,
) -> None:
    """Descend over shuffled impressions, with a step that falls to zero."""
    hardware, size = recommender.news.default.encoder.hardware, recommender.architecture.personal
    examples = Examples.cut(
        log, encoded.ids, settings.shape, hardware.device, recommender.architecture
    )
    pooled, owners = examples.by_reader.values[1:], torch.tensor(log.reader, device=hardware.device)
    share = STEP_SHARE if settings.optimiser == "momentum" else 1
    optimisers = Optimisers(recommender, settings, share * settings.learning_rate)
    own = torch.nn.Embedding.from_pretrained(
        torch.zeros(log.readers, size, device=hardware.device), freeze=False, sparse=True
    )
    own_optimiser = size and torch.optim.SparseAdam(
        own.parameters(), share * settings.learning_rate
    )
    set_dropout(recommender, settings.layer_dropout)
    seed = int.from_bytes(os.urandom(7)) if settings.seed is None else settings.seed
    with seeded(seed, hardware.device):
        batches = [
            pooled[part]
            for _ in range(settings.epochs)
            for part in torch.randperm(len(pooled)).split(settings.batch_size)
            if len(part)
        ]
        for step, impressions in enumerate(progress(batches, "Training")):
            recommender.zero_grad()
            own.zero_grad()
            batch = examples.pooled(impressions)
            if size:
                batch = batch._replace(personal=own(owners[impressions, None]))
            with hardware.autocast():
                scores = pooled_scores(recommender, encoded, batch)
            click_losses(scores, batch, settings.loss).mean().backward()
            optimisers.step(1 - step / len(batches))
            if own_optimiser:
                own_optimiser.step()
    set_dropout(recommender, 0)
    if size:
        recommender.reader_vectors = ReaderVectors(log.reader_ids, own.weight.detach().cpu())
