"""What a device reports for trending: its clicks, and those that its model expected."""

from dataclasses import replace
from functools import partial

import numpy as np

from fednews.client.feed.history import Example, History, Known, Unsent
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel
from fednews.shared.catalogue import InputShape
from fednews.shared.gateway.catalogue import Kept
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
