"""The server's model, as a device runs it: weights, two graphs, and inputs of a fixed shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed.history import Example
from fednews.client.feed.onnx_graph import OnnxGraph, Stop
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.catalogue import InputShape
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.calls import MAX_SLOTS
from fednews.shared.gateway.catalogue import Catalogue, Kept
from fednews.shared.gateway.ranking import UNKNOWN_AGE, ages_at


class _GeneralScores(NamedTuple):
    """The scores with no history that have been worked out so far, by row of a catalogue."""

    catalogue: Catalogue
    ages: NDArray[np.float32]  # at which each was scored, or NaN if it has not been
    scores: NDArray[np.float32]


class Model:
    """A published model's weights, with the graphs that score articles and make an update."""

    def __init__(self, message: pb.Model, score: OnnxGraph, update: OnnxGraph) -> None:
        self.number = message.number
        shape = InputShape(message.history, message.impressions, message.candidates)
        self.shape = shape
        self._block = message.block  # the candidates that the score graph takes at once
        self._score = score
        self._update = update
        slots = max(shape.impressions * (shape.history + shape.candidates), self._block)
        sizes = shape.history, shape.impressions, shape.clicks, self._block
        if min(sizes) < 1 or slots > MAX_SLOTS or len(message.weights) % 4:
            raise RefusalError("the model's inputs or weights have a shape that is not allowed")
        self.weights = np.frombuffer(message.weights, "<f4")
        self._general: _GeneralScores | None = None

    def scores(
        self,
        catalogue: Catalogue,
        history: ArticleVectors,
        candidates: NDArray[np.int64],
        shown_at: float,
        stop: Stop | None = None,
    ) -> NDArray[np.float32]:
        """Score rows of the catalogue, at the ages that they had at the moment `shown_at`.

        `history` has a row for each of the shape's slots.
        """
        start = self.shape.history  # the first slot that holds a candidate
        block = self._block
        slots = ArticleVectors.empty(start + block, catalogue.dim)
        slots.put(slice(start), history)
        # These are views, so the graph sees each block that is put into the slots.
        inputs = {name: array[None] for name, array in slots.columns.items()}
        scores = np.empty(len(candidates) + block, np.float32)
        ages = np.full(len(scores), UNKNOWN_AGE, np.float32)
        ages[: len(candidates)] = ages_at(shown_at, catalogue.published[candidates])
        stop = stop or Stop()
        for first in range(0, len(candidates), block):
            stop.check()
            part = slice(first, first + block)
            slots.put(slice(start, None), catalogue.vectors(candidates[part], block))
            if "ages" in self._score.inputs:
                inputs["ages"] = ages[None, part]
            scores[part] = self._score.run({"weights": self.weights, **inputs}, block, stop)
        return scores[: len(candidates)]

    def general_scores(
        self, catalogue: Catalogue, candidates: NDArray[np.int64], now: float
    ) -> NDArray[np.float32]:
        """Score rows for a reader with no history. A score is kept until its article has aged."""
        known = self._general  # read once and never changed, because other threads may rank too
        if known is None or known.catalogue is not catalogue:
            unscored = np.full(len(catalogue.live), np.nan, np.float32)
            known = _GeneralScores(catalogue, ages=unscored, scores=unscored)
        ages = known.ages.copy()
        scores = known.scores.copy()
        ages[candidates] = ages_at(now, catalogue.published[candidates])
        stale = candidates[ages[candidates] != known.ages[candidates]]
        no_history = ArticleVectors.empty(self.shape.history, catalogue.dim)
        scores[stale] = self.scores(catalogue, no_history, stale, now)
        self._general = _GeneralScores(catalogue, ages=ages, scores=scores)
        return scores[candidates]

    def update(
        self,
        catalogue: Catalogue,
        kept: Kept,
        examples: Sequence[Example],
        length: int,
        stop: Stop | None = None,
    ) -> NDArray[np.float32]:
        """Return the vector that a round would clip and sum."""
        # The guarantee compares with zeros for no data, and the server's graph need not give them.
        if not examples:
            return np.zeros(length, np.float32)
        shape = self.shape
        # Each impression has slots for its history and then its candidates.
        width = shape.history + shape.candidates
        slots = ArticleVectors.empty(shape.impressions * width, catalogue.dim)
        clicked = np.zeros((shape.impressions, shape.candidates), np.float32)
        ages = np.full_like(clicked, UNKNOWN_AGE)
        stop = stop or Stop()
        for i, example in enumerate(examples):
            stop.check()
            start = i * width
            middle = start + shape.history
            history = catalogue.gather(example.history, shape.history, kept)
            slots.put(slice(start, middle), history)
            candidates = catalogue.gather(example.candidates, shape.candidates, kept)
            slots.put(slice(middle, start + width), candidates)
            clicked[i, : len(example.clicked)] = example.clicked
            published = catalogue.publication_times(example.candidates, kept)
            ages[i, : len(published)] = ages_at(example.shown_at, published)
        inputs = {
            name: array.reshape(shape.impressions, width, *array.shape[1:])
            for name, array in slots.columns.items()
        }
        if "ages" in self._update.inputs:
            inputs["ages"] = ages
        return self._update.run(
            {"weights": self.weights, "clicked": clicked, **inputs}, length, stop
        )
