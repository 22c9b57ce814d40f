"""The `central` method: ordinary training on pooled logs, with no privacy."""

import torch

from fednews.server.device_model import Batch, click_losses
from fednews.server.news_model import Encoded
from fednews.server.optimisers import Optimisers
from fednews.server.recommender import Recommender
from fednews.server.settings import Settings
from fednews.server.shelf import Shelf
from fednews.shared.progress import Progress
from fednews.simulations.examples import Examples
from fednews.simulations.log import Log

BATCH = 256
# Of the federated step: there are many more steps here, and gradients are not clipped.
STEP_SHARE = 0.05


def pooled_losses(recommender: Recommender, encoded: Encoded, batch: Batch) -> torch.Tensor:
    """Return each reader's loss, end to end through the news model."""
    absent = batch.history.new_zeros(1)
    flat = torch.cat([absent, batch.history.flatten(), batch.candidates.flatten()])
    distinct, numbers = flat.unique(return_inverse=True)
    articles = distinct[1:].long() - 1
    shelf = Shelf.of(recommender.news(encoded, articles), encoded.categories[articles])
    history, candidates = numbers[1:].split([batch.history.numel(), batch.candidates.numel()])
    scores = recommender.user(
        shelf[history.view_as(batch.history)], shelf[candidates.view_as(batch.candidates)]
    )
    return click_losses(scores, batch)


def train_central(
    recommender: Recommender,
    encoded: Encoded,
    log: Log,
    settings: Settings,
    seed: int | None,
    progress: Progress,
) -> None:
    """Descend over shuffled impressions, with a step that falls to zero."""
    news = recommender.news.requires_grad_(settings.train_news)
    examples = Examples.cut(log, encoded.ids, settings.shape, news.centre.device)
    pooled = examples.by_reader.values[1:]
    generator = torch.Generator()
    generator.seed() if seed is None else generator.manual_seed(seed)
    batches = [
        pooled[part]
        for _ in range(settings.epochs)
        for part in torch.randperm(len(pooled), generator=generator).split(BATCH)
        if len(part)
    ]
    optimisers = Optimisers(recommender, settings, STEP_SHARE * settings.learning_rate)
    for step, impressions in enumerate(progress(batches, "Training")):
        recommender.zero_grad()
        pooled_losses(recommender, encoded, examples.batch(impressions[:, None])).mean().backward()
        optimisers.step(1 - step / len(batches))
