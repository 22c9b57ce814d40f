"""Trending on a device: its vector for a window, and the published scores that it ranks with."""

import sqlite3
import time
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed.catalogue import Catalogue
from fednews.client.feed.history import Example, History
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.calls import parse
from fednews.shared.protocol import trending

MAX_CANDIDATES = 250  # of one impression


def recent_examples(edition: PublishedModel, history: History, since: float) -> list[Example]:
    shape = replace(edition.model.shape, candidates=MAX_CANDIDATES)
    return history.examples(shape, lambda ids: edition.catalogue.known(ids, {}), since)


def trend_vector(
    edition: PublishedModel,
    kept: dict[str, bytes],
    examples: list[Example],
    offer: pb.TrendOffer,
    stop: Stop | None = None,
) -> NDArray[np.float32]:
    if not examples:
        return np.zeros(trending.LENGTH, np.float32)
    catalogue, model, scores = edition.catalogue, edition.model, []
    for example in examples:
        history = catalogue.gather(example.history, model.shape.history, kept)
        scores.append(model.scores(catalogue, history, catalogue.find(example.candidates), stop))
    ids = [article for example in examples for article in example.candidates]
    clicked = np.concatenate([example.clicked for example in examples])
    impressions = np.repeat(np.arange(len(examples)), [len(each) for each in scores])
    logits = trending.PAIRWISE_SHARPNESS * np.concatenate(scores).astype(np.float64)
    expected = trending.expected_clicks(logits, clicked, impressions)
    live = catalogue.published[catalogue.find(ids)] >= offer.published_since
    keys, own = trending.article_keys(ids)[live], np.zeros(live.sum(), np.int64)
    vectors = trending.Window(offer.window).vectors(own, keys, clicked[live], expected[live])
    return np.asarray(vectors.dense(1)[0])


class Trends:
    """They fade by the device's clock, so a feed that hears no more returns to the model's."""

    def __init__(self, content: bytes) -> None:
        self._message = message = parse(pb.Trends, content)
        count = len(message.ids)
        if count > trending.MAX_PUBLISHED or len(message.scores) != 2 * count:
            raise RefusalError("the file of trends is malformed")
        if count and not (message.half_life > 0 and np.isfinite(message.fresh_until)):
            raise RefusalError("the file of trends has no valid time")
        scores = np.nan_to_num(np.frombuffer(message.scores, "<f2").astype(np.float32))
        self._scores = scores.clip(-trending.MAX_SCORE, trending.MAX_SCORE)
        self._by_row: tuple[Catalogue, NDArray[np.float32]] | None = None

    @classmethod
    def stored(cls, db: sqlite3.Connection) -> Self:
        return cls(db.execute("SELECT content FROM trends").fetchone()[0])

    def boost(self, catalogue: Catalogue, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        message, by_row = self._message, self._by_row
        if not message.ids:
            return np.zeros(len(rows), np.float32)
        if not by_row or by_row[0] is not catalogue:
            scores = np.zeros(len(catalogue.live), np.float32)  # the last is for unknown articles
            scores[catalogue.find(message.ids)] = self._scores
            by_row = self._by_row = catalogue, scores
        left = trending.fading(time.time() - message.fresh_until, message.half_life)
        return by_row[1][rows] * np.float32(left)
