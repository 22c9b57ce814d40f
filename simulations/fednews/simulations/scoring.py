"""A recommender's score for every candidate of a log."""

import numpy as np
import torch
from numpy.typing import NDArray

from fednews.server.news_model import Encoded
from fednews.server.recommender import Recommender
from fednews.server.shelf import Shelf
from fednews.simulations.batching import slices
from fednews.simulations.examples import Rows
from fednews.simulations.log import Log
from fednews.simulations.virtual_clients import CHUNK_VALUES

# A candidate's score does not depend on the others, so long impressions are scored in pieces.
PIECE = 16


@torch.no_grad()
def score(recommender: Recommender, encoded: Encoded, log: Log) -> NDArray[np.float32]:
    """Score with the vectors that devices would hold. The result is beside `candidates.values`."""
    device = encoded.categories.device
    shelf = Shelf.held(recommender.news.epoch(encoded), device)
    history = Rows.of(log.history, log.history.values + 1, device).last(recommender.max_history)
    shown = Rows.of(log.candidates, log.candidates.values + 1, device)

    counts = (shown.lengths + PIECE - 1) // PIECE
    impression = torch.repeat_interleave(counts)
    piece = torch.arange(len(impression), device=device) - (counts.cumsum(0) - counts)[impression]
    starts = shown.starts[impression] + PIECE * piece
    pieces = Rows(shown.values, starts, shown.lengths[impression] - PIECE * piece)

    widths, order = history.lengths[impression].clamp(min=1).sort(descending=True, stable=True)
    values = (widths.cpu().numpy() + PIECE) * shelf.content.shape[1]
    scores = torch.empty(len(shown.values), device=device)
    for run in slices(values, CHUNK_VALUES[device.type]):
        rows = order[run, None]
        clicks = history.padded(impression[rows], int(widths[run.start]))
        places = pieces.places(rows, PIECE)
        scores[places] = recommender.user(shelf[clicks], shelf[shown.values[places]])
    return scores[1:].cpu().numpy()
