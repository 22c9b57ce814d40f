"""Trending on a device: what it reports, and the published scores that it ranks with."""

import sqlite3
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed.catalogue import Catalogue, Kept
from fednews.client.feed.history import Example, History, Known, Unsent
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.shared.catalogue import InputShape
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.calls import parse
from fednews.shared.protocol import trending


def recent_examples(published: PublishedModel, history: History, since: float) -> list[Example]:
    """Return the impressions after `since`, with the candidates that the catalogue lists."""
    return history.examples(*_cuts(published), since)


def unsent_examples(published: PublishedModel, history: History, unsent: Unsent) -> list[Example]:
    """Return the impressions with clicks that are still to be uploaded, cut likewise."""
    return history.newly_clicked(*_cuts(published), unsent)


def _cuts(published: PublishedModel) -> tuple[InputShape, Known]:
    shape = replace(published.model.shape, candidates=trending.MAX_CANDIDATES)
    return shape, partial(published.catalogue.known, kept={})


def trend_reports(
    published: PublishedModel,
    kept: Kept,
    examples: list[Example],
    published_since: float,
    stop: Stop | None = None,
) -> trending.Reports:
    """Return a device's clicks on articles in circulation, and those that its model expected."""
    catalogue = published.catalogue
    model = published.model
    scores = [np.zeros(0, np.float32)]
    for example in examples:
        history = catalogue.gather(example.history, model.shape.history, kept)
        rows = catalogue.find(example.candidates)
        scores.append(model.scores(catalogue, history, rows, example.shown_at, stop))
    ids = [article for example in examples for article in example.candidates]
    clicked = np.array([label for example in examples for label in example.clicked], bool)
    lengths = np.array([len(example.candidates) for example in examples], np.int64)
    impressions = np.repeat(np.arange(len(examples)), lengths)
    logits = trending.PAIRWISE_SHARPNESS * np.concatenate(scores).astype(np.float64)
    is_lone = np.array([all(example.clicked) for example in examples], bool)
    live = catalogue.published[catalogue.find(ids)] >= published_since
    return trending.Reports(
        devices=np.zeros(live.sum(), np.int64),  # all belong to one reader
        keys=trending.article_keys(ids)[live],
        clicked=clicked[live],
        expected=trending.expected_clicks(logits, clicked, impressions)[live],
        is_lone=is_lone[impressions][live],
    )


class _ScoresByRow(NamedTuple):
    catalogue: Catalogue
    scores: NDArray[np.float32]  # for each of its rows


class Trends:
    """The published scores of trending articles.

    They fade by the device's clock, so a feed that hears no more returns to the model's order.
    """

    def __init__(self, content: bytes) -> None:
        message = parse(pb.Trends, content)
        self._message = message
        count = len(message.ids)
        if count > trending.MAX_PUBLISHED or len(message.scores) != 2 * count:
            raise RefusalError("the file of trends is malformed")
        if count and not (message.half_life > 0 and np.isfinite(message.fresh_until)):
            raise RefusalError("the file of trends has no valid time")
        scores = np.nan_to_num(np.frombuffer(message.scores, "<f2").astype(np.float32))
        self._scores = scores.clip(-trending.MAX_SCORE, trending.MAX_SCORE)
        self._by_row: _ScoresByRow | None = None  # for the catalogue that was last asked about

    @classmethod
    def stored(cls, db: sqlite3.Connection) -> Self:
        """Return the trends that the device's store holds."""
        [content] = db.execute("SELECT content FROM trends").fetchone()
        return cls(content)

    def boost(self, catalogue: Catalogue, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return what trending now adds to the scores of these rows of the catalogue."""
        message = self._message
        if not message.ids:
            return np.zeros(len(rows), np.float32)
        by_row = self._by_row  # read once, because another thread may replace it
        if by_row is None or by_row.catalogue is not catalogue:
            scores = np.zeros(len(catalogue.live), np.float32)  # the last is for unknown articles
            scores[catalogue.find(message.ids)] = self._scores
            by_row = _ScoresByRow(catalogue, scores)
            self._by_row = by_row
        left = trending.fading(time.time() - message.fresh_until, message.half_life)
        return by_row.scores[rows] * np.float32(left)
