"""What moves an article in every reader's feed: published trends, and the editors' choices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.calls import parse
from fednews.shared.gateway.catalogue import Catalogue
from fednews.shared.gateway.ranking import Candidates, Floats, Integers, ages_at
from fednews.shared.protocol import trending

MAX_PINS = 10
MAX_ENTRIES = 1000  # of boosts, and of popularity
MAX_BOOST = 10.0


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
        self._ids = list(message.ids)

    def scores(self, catalogue: Catalogue, now: float) -> NDArray[np.float32]:
        """Return what trending now adds to the score of each row of the catalogue."""
        message = self._message
        scores = np.zeros(len(catalogue.live), np.float32)
        if self._ids:
            left = trending.fading(now - message.fresh_until, message.half_life)
            scores[catalogue.find(self._ids)] = self._scores * np.float32(left)
        return scores


class _Entries:
    """One kind of entry in the editors' file, as arrays."""

    def __init__(self, entries: Sequence[pb.Editorial.Entry], most: int) -> None:
        if len(entries) > most:
            raise RefusalError("the editors' file has too many entries")
        self.ids = [entry.id for entry in entries]
        self.until = np.array([entry.until for entry in entries])
        scores = np.array([entry.score for entry in entries])
        if not (np.isfinite(self.until).all() and np.isfinite(scores).all()):
            raise RefusalError("the editors' file has a number that is not finite")
        self.scores = scores.clip(-MAX_BOOST, MAX_BOOST)

    def by_row(self, catalogue: Catalogue, now: float, values: Floats | None = None) -> Floats:
        """Return each row's score, or its entry in `values`. It is 0 once the entry has ended."""
        by_row = np.zeros(len(catalogue.live))
        values = self.scores if values is None else values
        by_row[catalogue.find(self.ids)] = np.where(now < self.until, values, 0)
        return by_row


class Editorial:
    """The editors' pins, boosts and scores for popularity. Each ends by the device's clock."""

    def __init__(self, content: bytes) -> None:
        message = parse(pb.Editorial, content)
        self.pins = _Entries(message.pins, MAX_PINS)
        self.boosts = _Entries(message.boosts, MAX_ENTRIES)
        self.popularity = _Entries(message.popularity, MAX_ENTRIES)

    def next_end(self, now: float) -> float:
        """Return when the next entry ends, or infinity."""
        ends = np.concatenate([self.pins.until, self.boosts.until, self.popularity.until])
        return float(ends[ends > now].min(initial=math.inf))


class Signals(NamedTuple):
    """Trends and the editors' choices at one moment, with a value for each row of a catalogue."""

    catalogue: Catalogue
    now: float
    trend: Floats
    boost: Floats
    popularity: Floats
    pin: Integers  # 1 for the first pinned article, and 0 for one that is not pinned

    @classmethod
    def at(
        cls, now: float, catalogue: Catalogue, trends: Trends, editorial: Editorial
    ) -> "Signals":
        """Return what the two files say of this catalogue now."""
        places = np.arange(1.0, len(editorial.pins.ids) + 1)
        return cls(
            catalogue=catalogue,
            now=now,
            trend=trends.scores(catalogue, now),
            boost=editorial.boosts.by_row(catalogue, now),
            popularity=editorial.popularity.by_row(catalogue, now),
            pin=editorial.pins.by_row(catalogue, now, places).astype(np.int64),
        )

    def candidate_rows(self, eligible: Integers, newest: int) -> Integers:
        """Of rows that are newest first, return the `newest`, and any others that are raised."""
        older = eligible[newest:]
        is_raised = (self.trend > 0) | (self.boost > 0) | (self.popularity > 0) | (self.pin > 0)
        return np.concatenate([eligible[:newest], older[is_raised[older]]])

    def candidates(
        self, rows: Integers, personal: Floats, general: Floats | None, showings: Integers
    ) -> Candidates:
        """Return what ranking needs of these rows. The other arguments have a value for each."""
        return Candidates(
            personal=personal,
            general=general,
            trend=self.trend[rows],
            boost=self.boost[rows],
            popularity=self.popularity[rows],
            pin=self.pin[rows],
            showings=showings,
            ages=ages_at(self.now, self.catalogue.published[rows]),
            headlines=self.catalogue.headlines[rows],
        )
