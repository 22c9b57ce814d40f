"""The feed of a reader with no history, which a device can show before it has anything else."""

from collections.abc import Callable

import numpy as np

from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway import ranking
from fednews.shared.gateway.article import extra_as_json
from fednews.shared.gateway.catalogue import Catalogue
from fednews.shared.gateway.ranking import Floats, Integers
from fednews.shared.gateway.signals import Editorial, Signals, Trends

STORIES = 30


def first_feed(
    catalogue: Catalogue,
    score: Callable[[Integers], Floats],
    trends: Trends,
    editorial: Editorial,
    now: float,
) -> pb.FirstFeed:
    """Return the feed that a new device would make now. `score` gives the model's, for rows."""
    feed = pb.FirstFeed()
    signals = Signals.at(now, catalogue, trends, editorial)
    rows = signals.candidate_rows(catalogue.newest, ranking.DEFAULT_AMONG)
    if not len(rows):
        return feed
    picks = ranking.rank(
        signals.candidates(rows, score(rows), general=None, showings=np.zeros_like(rows)),
        content=lambda chosen: catalogue.content(rows[chosen]),
        history=np.zeros((0, catalogue.dim), np.float32),
        count=STORIES,
        diversity=ranking.DEFAULT_DIVERSITY,
    )
    raised = {"pinned": editorial.pins, "boosted": editorial.boosts}
    for pick in picks:
        row = rows[pick.candidate]
        article = catalogue.article(row)
        story = feed.stories.add(
            id=article.id,
            title=article.title,
            category=article.category,
            url=article.url,
            published=int(catalogue.published[row]),
            summary=article.summary,
            image=article.image,
            extra=extra_as_json(article.extra),
            reason=pick.reason,
        )
        if entries := raised.get(pick.reason):
            story.until = entries.until[entries.ids.index(article.id)]
    return feed
