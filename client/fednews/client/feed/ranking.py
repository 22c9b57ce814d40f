"""Choosing one reader's feed: which articles may be shown, and what the ranking rules are given.

The rules themselves are in shared/gateway/ranking.py, as the server follows them too.
"""

import sqlite3
import time
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed import blocks
from fednews.client.feed.history import History
from fednews.client.feed.published_model import PublishedModel
from fednews.shared.gateway import ranking
from fednews.shared.gateway.article import Article, Reason
from fednews.shared.gateway.bundle import category_key, headline_key
from fednews.shared.gateway.ranking import Integers
from fednews.shared.gateway.signals import Editorial, Signals, Trends


class Ranker:
    """One reader's view of the catalogue at one moment.

    It reads all that it needs from the store at once, so ranking holds no transaction open.
    """

    def __init__(self, db: sqlite3.Connection, history: History, published: PublishedModel) -> None:
        self._catalogue = published.catalogue
        self._model = published.model
        self._kept = published.kept(db)
        self._latest = history.latest_clicks(self._model.shape.history)
        self._showings = history.showings()
        self._is_eligible = self._unread_and_allowed(history, blocks.stored(db))

    def recommend(
        self,
        count: int,
        *,
        diversity: float,
        among: list[str] | int,
        category: str | None,
        trends: Trends,
        editorial: Editorial,
    ) -> list[Article]:
        """Return a feed, best first, with each article's reason."""
        catalogue = self._catalogue
        now = time.time()
        signals = Signals.at(now, catalogue, trends, editorial)
        rows = self._eligible(catalogue.newest if isinstance(among, int) else catalogue.find(among))
        if category is not None:
            rows = rows[catalogue.categories[rows] == category_key(category)]
        if isinstance(among, int):
            rows = signals.candidate_rows(rows, newest=max(among, count))

        clicks = [click.id for click in self._latest]
        history = catalogue.gather(clicks, self._model.shape.history, self._kept)
        personal = self._model.scores(catalogue, history, rows, now)
        general = None
        if ranking.needs_general_scores(len(clicks), diversity):
            general = self._model.general_scores(catalogue, rows, now)
        showings = np.zeros(len(catalogue.live), np.int64)
        showings[catalogue.find(list(self._showings))] = list(self._showings.values())

        picks = ranking.rank(
            signals.candidates(rows, personal, general, showings[rows]),
            content=lambda chosen: catalogue.content(rows[chosen]),
            history=history.content()[: len(clicks)],
            count=count,
            diversity=diversity,
        )
        return [
            replace(catalogue.article(rows[pick.candidate]), reason=self._reason(pick))
            for pick in picks
        ]

    def similar(self, article: str, count: int) -> list[Article]:
        """Return the articles that are most like this one, or none if its vector is not held."""
        catalogue = self._catalogue
        if not catalogue.known([article], self._kept):
            return []
        [row] = catalogue.find([article])
        title = self._title_of(article)
        rows = self._eligible(catalogue.newest)
        rows = rows[(rows != row) & (catalogue.headlines[rows] != headline_key(article, title))]
        [vector] = catalogue.gather([article], 1, self._kept).content()
        closest_first = rows[np.argsort(-catalogue.similarity(vector)[rows], kind="stable")]
        chosen = ranking.distinct(closest_first, catalogue.headlines)[:count]
        reason = Reason("similar", article, title)
        return [replace(catalogue.article(row), reason=reason) for row in chosen]

    def _unread_and_allowed(self, history: History, blocked: blocks.Blocked) -> NDArray[np.bool_]:
        """Return, for each row of the catalogue, whether the reader may be offered it."""
        catalogue = self._catalogue
        clicked, headlines = history.all_read()
        # An article may have had another title when it was read, and both count.
        read = np.append(
            catalogue.headlines[catalogue.find(clicked)], np.array(headlines, np.int64)
        )
        is_eligible = catalogue.live & ~np.isin(catalogue.headlines, read)
        is_eligible[catalogue.find(blocked.articles)] = False
        for category in blocked.categories:
            is_eligible &= catalogue.categories != category_key(category)
        return np.asarray(is_eligible)

    def _eligible(self, rows: Integers) -> Integers:
        return rows[self._is_eligible[rows]]

    def _reason(self, pick: ranking.Pick) -> Reason:
        if pick.click is None:
            return Reason(pick.reason)
        article = self._latest[pick.click].id
        return Reason(pick.reason, article, self._title_of(article))

    def _title_of(self, article: str) -> str:
        """Return an article's title, from the catalogue or else from a click on it."""
        titles = dict(self._latest) | self._catalogue.titles([article])
        return titles.get(article, "")
