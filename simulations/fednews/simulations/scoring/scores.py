"""A recommender's score for every candidate of a log."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.server.config.settings import Settings
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch
from fednews.server.recommending.end_to_end import own_scores
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import ReaderVectors, Recommender
from fednews.simulations.devices.batching import add_up, like_sized
from fednews.simulations.devices.examples import Rows, candidate_ages, on
from fednews.simulations.devices.virtual_clients import ENCODING_VALUES, VirtualClients
from fednews.simulations.log import Log

# A candidate's score does not depend on the others, so long impressions are scored in pieces.
PIECE = 128


@torch.no_grad()
def score(
    recommender: Recommender, encoded: Encoded, log: Log, own: ReaderVectors | None = None
) -> NDArray[np.float32]:
    """Score with the vectors that devices would hold. The result is beside `candidates.values`."""
    device, parts = encoded.categories.device, recommender.architecture
    article_table = (
        None if parts.personal_news else ArticleTable.held(recommender.news.epoch(encoded), device)
    )
    history = Rows.of(log.history, log.history.values + 1, device).last(recommender.max_history)
    shown = Rows.of(log.candidates, log.candidates.values + 1, device)
    ages = Rows.of(log.candidates, candidate_ages(log), device) if "ages" in parts.reads else None
    personal = _by_reader(own or recommender.reader_vectors, log, parts.personal).to(device)
    readers = torch.tensor(log.reader, device=device)

    counts = -(-log.candidates.lengths // PIECE)
    owners = np.repeat(np.arange(len(log)), counts)
    before = PIECE * (np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
    lengths = (log.candidates.lengths[owners] - before).clip(max=PIECE)
    impression = on(device, owners)
    pieces = Rows(shown.values, shown.starts[impression] + on(device, before), on(device, lengths))

    @torch.no_grad()
    def add(model: nn.Module, group: tuple[NDArray[np.int64], int, int], scores: Tensor) -> None:
        rows = on(device, group[0])[:, None]
        places = pieces.places(rows, group[2])
        batch = Batch(
            history.padded(impression[rows], group[1]),
            shown.values[places],
            clicked=places < 0,
            ages=ages.values[places] if ages else None,
            personal=personal[readers[impression[rows]]] if parts.personal else None,
        )
        if article_table:
            scores[places] = model(
                *batch.with_context(article_table[batch.history], article_table[batch.candidates])
            )
        else:
            scores[places] = own_scores(recommender, encoded, batch)

    each = (8 * recommender.news.dim if parts.news else 0) if article_table else ENCODING_VALUES
    clicks = log.history.lengths.clip(max=recommender.max_history)[owners]
    groups = like_sized(clicks, lengths, each, device)
    # An encoder's upper layers run through a hook, which threads cannot share.
    parallel = parts.batched and (article_table is not None or recommender.news.upper is None)
    scores = add_up(recommender.user, groups, add, (len(shown.values),), device, parallel)
    return scores[1:].cpu().numpy()


def on_their_devices(
    recommender: Recommender, training: Log, readers: list[str], settings: Settings
) -> ReaderVectors | None:
    """Return the vectors that these readers' devices would work out for the finished model."""
    if not (known := sorted(set(readers) & set(training.reader_ids))):
        return None
    encoded = recommender.news.encode(training.articles)
    steady = settings.model_copy(update={"layer_dropout": 0})
    clients = VirtualClients.on_whole_model(
        training.with_roster(known), recommender, encoded, steady
    )
    return ReaderVectors(known, clients.personal_vectors(np.arange(len(known))))


def _by_reader(own: ReaderVectors | None, log: Log, size: int) -> Tensor:
    """A reader who was not there in training has zeros."""
    if not own:
        return torch.zeros(log.readers, size)
    places = {reader: place for place, reader in enumerate(own.readers)}
    vectors = torch.cat([own.vectors, torch.zeros(1, size)])
    return vectors[[places.get(reader, -1) for reader in log.reader_ids]]
