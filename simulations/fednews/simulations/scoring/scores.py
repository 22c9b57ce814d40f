"""A recommender's score for every candidate of a log."""

from typing import NamedTuple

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
from fednews.simulations.devices.batching import ImpressionGroup, add_up, like_sized
from fednews.simulations.devices.examples import Rows, candidate_ages, on
from fednews.simulations.devices.virtual_clients import ENCODING_VALUES, VirtualClients
from fednews.simulations.log import Log

# A candidate's score does not depend on the others, so long impressions are scored in pieces.
PIECE = 128


@torch.no_grad()
def score(
    recommender: Recommender, encoded: Encoded, log: Log, own: ReaderVectors | None = None
) -> NDArray[np.float32]:
    """Return every candidate's score, beside `log.candidates.values`.

    It uses the article vectors that devices would hold. `own` replaces the recommender's personal
    vectors of readers.
    """
    device = encoded.categories.device
    parts = recommender.architecture
    article_table = (
        None if parts.personal_news else ArticleTable.held(recommender.news.epoch(encoded), device)
    )
    history = Rows.of(log.history, log.history.values + 1, device).last(recommender.max_history)
    shown = Rows.of(log.candidates, log.candidates.values + 1, device)
    ages = Rows.of(log.candidates, candidate_ages(log), device) if "ages" in parts.reads else None
    personal = _by_reader(own or recommender.reader_vectors, log, parts.personal).to(device)
    readers = torch.tensor(log.reader, device=device)

    owners, before, lengths = _pieces(log.candidates.lengths)
    impression = on(device, owners)
    pieces = Rows(shown.values, shown.starts[impression] + on(device, before), on(device, lengths))

    @torch.no_grad()
    def add(model: nn.Module, group: ImpressionGroup, scores: Tensor) -> None:
        rows = on(device, group.places)[:, None]
        places = pieces.places(rows, group.candidates)
        batch = Batch(
            history=history.padded(impression[rows], group.history),
            candidates=shown.values[places],
            clicked=torch.zeros_like(places, dtype=torch.bool),  # scoring reads no labels
            ages=ages.values[places] if ages else None,
            personal=personal[readers[impression[rows]]] if parts.personal else None,
        )
        if article_table:
            scores[places] = model(
                *batch.with_context(article_table[batch.history], article_table[batch.candidates])
            )
        else:
            scores[places] = own_scores(recommender, encoded, batch)

    if not article_table:
        article_values = ENCODING_VALUES
    elif parts.news:
        article_values = 8 * recommender.news.dim
    else:
        article_values = 0
    clicks = log.history.lengths.clip(max=recommender.max_history)[owners]
    groups = like_sized(clicks, lengths, article_values, device)
    # An encoder's upper layers run through a hook, which threads cannot share.
    parallel = parts.batched and (article_table is not None or recommender.news.upper is None)
    scores = add_up(
        recommender.user, groups, add, shape=(len(shown.values),), device=device, parallel=parallel
    )
    return scores[1:].cpu().numpy()  # the first place took the padding's scores


def on_their_devices(
    recommender: Recommender, training: Log, readers: list[str], settings: Settings
) -> ReaderVectors | None:
    """Return the vectors that these readers' devices would work out for the finished model."""
    if not (known := sorted(set(readers) & set(training.reader_ids))):
        return None
    encoded = recommender.news.encode(training.articles)
    without_dropout = settings.model_copy(update={"layer_dropout": 0})
    clients = VirtualClients.on_whole_model(
        training.with_roster(known), recommender, encoded, without_dropout
    )
    return ReaderVectors(known, clients.personal_vectors(np.arange(len(known))))


class _Pieces(NamedTuple):
    """Runs of at most PIECE candidates of one impression. Every field is [pieces]."""

    impressions: NDArray[np.int64]
    offsets: NDArray[np.int64]  # how many of the impression's candidates come before
    lengths: NDArray[np.int64]


def _pieces(candidate_counts: NDArray[np.int32]) -> _Pieces:
    counts = -(-candidate_counts // PIECE)  # rounded up
    impressions = np.repeat(np.arange(len(counts)), counts)
    first_pieces = counts.cumsum() - counts
    offsets = PIECE * (np.arange(len(impressions)) - first_pieces[impressions])
    lengths = (candidate_counts[impressions] - offsets).clip(max=PIECE)
    return _Pieces(impressions, offsets, lengths)


def _by_reader(own: ReaderVectors | None, log: Log, size: int) -> Tensor:
    """Return each reader's personal vector, or zeros if they did not train: [readers, size]."""
    if not own:
        return torch.zeros(log.readers, size)
    places = {reader: place for place, reader in enumerate(own.readers)}
    vectors = torch.cat([own.vectors, torch.zeros(1, size)])
    return vectors[[places.get(reader, -1) for reader in log.reader_ids]]
