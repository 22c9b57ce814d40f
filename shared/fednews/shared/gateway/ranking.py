"""The rules that turn scores into a feed: arrays in, and an order with its reasons out.

Devices follow them, and so does the server for the feed of a reader with no history.
docs/protocol.md states them for other languages.
"""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

DEFAULT_DIVERSITY = 0.2
DEFAULT_AMONG = 2000  # the newest articles that are ranked
# Diversity chooses among this many of the best for each place in the feed.
SHORTLIST = 20
# A story keeps its place for this many showings. Each further one sinks it by a share of the span
# of all scores. Gentler steps would let it float up again as soon as its successors had sunk too.
FREE_SHOWINGS = 3
SINKING = 0.25
# A history of n clicks chooses (n + 1) × PERCENT_A_CLICK of the places, until that is all of them.
PERCENT_A_CLICK = 15
# The least that is worth naming as a reason.
RELATED = 0.25  # similarity to a click
NOTABLE = 0.1  # score from trending or popularity
NEW_HOURS = 24
UNKNOWN_AGE = -1.0

Floats = NDArray[np.floating]
Integers = NDArray[np.int64]
Content = Callable[[Integers], Floats]  # from candidates' numbers to their vectors: [them, dim]
ReasonKind = Literal["pinned", "boosted", "read", "trending", "popular", "new", "other"]


@dataclass(frozen=True)
class Candidates:
    """The articles that a feed may show. Each field is [candidates], and ties keep their order."""

    personal: Floats  # the model's scores for this reader
    general: Floats | None  # its scores with no history, if `needs_general_scores`
    trend: Floats  # these three are added to the model's scores
    boost: Floats
    popularity: Floats
    pin: Integers  # 1 for the first pinned article, 2 for the second, and 0 if it is not pinned
    showings: Integers  # how often the reader has lately been shown it
    ages: Floats  # in whole hours
    headlines: Integers  # equal for articles that have the same headline


class Pick(NamedTuple):
    """One place in a feed."""

    candidate: int
    reason: ReasonKind
    click: int | None  # for the reason "read": the most similar row of the history


def plain_headline(title: str) -> str:
    """Return the form in which headlines are compared: NFKC, in lower case, singly spaced."""
    return " ".join(unicodedata.normalize("NFKC", title).lower().split())


def ages_at(moment: float, published: Integers) -> NDArray[np.float32]:
    """Return ages in whole hours. A publication time of 0 is unknown, and so is its age."""
    hours = np.floor((moment - published) / 3600).clip(min=0)
    return np.where(published > 0, hours, UNKNOWN_AGE).astype(np.float32)


def needs_general_scores(clicks: int, diversity: float) -> bool:
    """Return whether a history is so short that it chooses only some of the feed's places."""
    return diversity > 0 and clicks > 0 and _personal_percent(clicks) < 100


def rank(
    candidates: Candidates, content: Content, history: Floats, count: int, diversity: float
) -> list[Pick]:
    """Return a feed of up to `count` candidates, in which no headline appears twice.

    `history` is the content of the reader's latest clicks, oldest first: [clicks, dim].
    """
    if not (count and len(candidates.personal)):
        return []
    personal = _Shortlist(candidates, candidates.personal, content, count, diversity)
    general = None
    if candidates.general is not None:
        general = _Shortlist(candidates, candidates.general, content, count, diversity)
    shortlists = [personal, general] if general else [personal]

    pinned = np.flatnonzero(candidates.pin)
    pinned = distinct(pinned[candidates.pin[pinned].argsort()], candidates.headlines)[:count]
    feed = [Pick(int(candidate), "pinned", None) for candidate in pinned]
    for pick in feed:
        for shortlist in shortlists:
            shortlist.note(pick.candidate)

    for is_personal in _turns(count - len(feed), len(history)):
        chooser = general if general and not is_personal else personal
        candidate = chooser.best()
        if candidate is None:
            break
        vector = chooser.vector(candidate)
        clicks = history if chooser is personal else history[:0]
        feed.append(_with_reason(candidates, candidate, similarity=clicks @ vector))
        for shortlist in shortlists:
            shortlist.note(candidate)
    return feed


def distinct(order: Integers, headlines: Integers) -> Integers:
    """Return the candidates in `order`, without those whose headline has come before."""
    _, firsts = np.unique(headlines[order], return_index=True)
    return order[np.sort(firsts)]


class _Shortlist:
    """The best candidates by one kind of score, from which places are filled one at a time.

    It chooses by maximal marginal relevance (Carbonell and Goldstein, 1998).
    """

    def __init__(
        self, candidates: Candidates, scores: Floats, content: Content, count: int, diversity: float
    ) -> None:
        merit = _merit(candidates, scores)
        best_first = np.argsort(-merit, kind="stable")
        self._members = distinct(best_first, candidates.headlines)[: count * SHORTLIST]
        self._all_headlines = candidates.headlines
        self._headlines = candidates.headlines[self._members]
        self._content = content
        self._vectors = content(self._members)
        self._places = {member: place for place, member in enumerate(self._members.tolist())}
        self._diversity = diversity
        self._relevance = (1 - diversity) * merit[self._members]
        self._similarity = np.zeros(len(self._members))  # to the most similar one in the feed

    def best(self) -> int | None:
        """Return the candidate for the next place, or None if all are used."""
        values = self._relevance - self._diversity * self._similarity
        place = values.argmax()
        return int(self._members[place]) if values[place] > -np.inf else None

    def vector(self, candidate: int) -> Floats:
        """Return the content of any candidate: [dim]."""
        place = self._places.get(candidate)
        if place is None:
            return self._content(np.array([candidate])).ravel()
        return np.asarray(self._vectors[place])

    def note(self, candidate: int) -> None:
        """Take into account that the candidate is now in the feed."""
        self._relevance[self._headlines == self._all_headlines[candidate]] = -np.inf
        if self._diversity:
            similarity = np.einsum("ad,d->a", self._vectors, self.vector(candidate))
            self._similarity = np.fmax(self._similarity, similarity)


def _merit(candidates: Candidates, scores: Floats) -> NDArray[np.float64]:
    """Return the whole scores in units of their span, less what ignored stories have sunk."""
    whole = scores.astype(np.float64) + candidates.trend + candidates.boost + candidates.popularity
    span = np.ptp(whole) or 1
    sunk = SINKING * (candidates.showings - FREE_SHOWINGS).clip(min=0)
    return np.asarray(whole / span - sunk)


def _personal_percent(clicks: int) -> int:
    return PERCENT_A_CLICK * (clicks + 1)


def _turns(places: int, clicks: int) -> Iterator[bool]:
    """Yield, for each place, whether it is the history's turn to choose. The first always is."""
    taken = 0
    for place in range(1, places + 1):
        is_personal = 100 * taken < _personal_percent(clicks) * place
        taken += is_personal
        yield is_personal


def _with_reason(candidates: Candidates, candidate: int, similarity: Floats) -> Pick:
    """Name the first reason that holds. `similarity` is to each click that had a say."""
    if candidates.boost[candidate] > 0:
        return Pick(candidate, "boosted", None)
    if similarity.max(initial=0) >= RELATED:
        return Pick(candidate, "read", int(similarity.argmax()))
    if candidates.trend[candidate] >= NOTABLE:
        return Pick(candidate, "trending", None)
    if candidates.popularity[candidate] >= NOTABLE:
        return Pick(candidate, "popular", None)
    if 0 <= candidates.ages[candidate] < NEW_HOURS:
        return Pick(candidate, "new", None)
    return Pick(candidate, "other", None)
