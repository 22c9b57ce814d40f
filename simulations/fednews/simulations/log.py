"""A click log in compact arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fednews.shared.catalogue import Articles
from fednews.simulations.data.account import Account

BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths, end to end."""

    values: NDArray[np.int32]
    lengths: NDArray[np.int32]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The place in `values` where each row starts."""
        starts: NDArray[np.int64] = self.lengths.cumsum(dtype=np.int64) - self.lengths
        return starts

    def places(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return where these rows' values are, and which of the rows each belongs to."""
        lengths = self.lengths[rows]
        owners = np.repeat(np.arange(len(rows)), lengths)
        starts_in_result = lengths.cumsum() - lengths
        shifts = self.starts[rows] - starts_in_result
        return np.arange(len(owners)) + shifts[owners], owners

    def blocks(self) -> Iterator[tuple[slice, slice, "Ragged"]]:
        """Yield runs of rows, so that they can be worked on in little memory.

        Each comes as a slice of the rows, a slice of the values, and a Ragged of its own. There is
        at least one, which may be empty.
        """
        for first in range(0, max(1, len(self.lengths)), BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            start = self.starts[first] if len(self.lengths) else 0
            span = slice(start, start + self.lengths[rows].sum())
            yield rows, span, Ragged(self.values[span], self.lengths[rows])

    def rows_equal(self, rows: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each of `rows` has the same values as its partner in `others`."""
        equal: NDArray[np.bool_] = self.lengths[rows] == self.lengths[others]
        for pairs in np.array_split(np.flatnonzero(equal), len(rows) // BLOCK_ROWS + 1):
            places, owners = self.places(rows[pairs])
            other_places, _ = self.places(others[pairs])
            differs = self.values[places] != self.values[other_places]
            equal[pairs[owners[differs]]] = False
        return equal

    def count(self, marked: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Return how many values of each row are marked."""
        before = np.concatenate([np.zeros(1, np.int32), marked.cumsum(dtype=np.int32)])
        starts = self.starts
        counts: NDArray[np.int32] = before[starts + self.lengths] - before[starts]
        return counts

    def rank(self, marked: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Return, at each marked value, how many marked values come before it in its row."""
        counts = self.count(marked)
        earlier_rows = np.repeat(counts.cumsum(dtype=np.int32) - counts, self.lengths)
        ranks: NDArray[np.int32] = marked.cumsum(dtype=np.int32) - earlier_rows - 1
        return ranks


@dataclass(frozen=True)
class Log:
    """Impressions in the order of their file. Articles are places in `articles`."""

    articles: Articles
    reader_ids: list[str]  # the roster, sorted
    impression_ids: NDArray[np.int64]
    reader: NDArray[np.int32]  # each impression's, as a place in reader_ids
    time: NDArray[np.datetime64]
    history: Ragged  # oldest first
    candidates: Ragged
    clicked: NDArray[np.bool_] | None  # beside candidates.values; None in a test split
    drawn_negatives: bool = False  # the source had clicks only
    # When each article was published, in seconds since 1970, if more is known than these
    # impressions show.
    publication_times: NDArray[np.float64] | None = None
    accounts: tuple[Account, ...] = ()  # of how it was read

    def __len__(self) -> int:
        return len(self.reader)

    @property
    def readers(self) -> int:
        """The number of readers on the roster."""
        return len(self.reader_ids)

    @property
    def labels(self) -> NDArray[np.bool_]:
        """Whether each candidate was clicked. A test split has no labels, and raises ValueError."""
        if self.clicked is None:
            raise ValueError("this log has no labels")
        return self.clicked

    @cached_property
    def seconds(self) -> NDArray[np.int64]:
        """Each impression's time, in seconds since 1970."""
        return self.time.astype("datetime64[s]").astype(np.int64)

    @cached_property
    def published(self) -> NDArray[np.float64]:
        """When each article was published, in seconds since 1970.

        If the log does not say, the start of the hour when it was first shown stands in.
        """
        if self.publication_times is not None:
            return self.publication_times
        first = np.full(len(self.articles), np.inf)
        hours = self.seconds // 3600 * 3600.0
        for rows, _, shown in self.candidates.blocks():
            np.minimum.at(first, shown.values, np.repeat(hours[rows], shown.lengths))
        return first

    def counts(self) -> dict[str, int | None]:
        """Return the numbers of readers, impressions, clicks and articles."""
        return {
            "readers": self.readers,
            "impressions": len(self),
            "clicks": None if self.clicked is None else int(self.clicked.sum()),
            "articles": len(self.articles),
        }

    def without_unused_articles(self) -> "Log":
        """Return the log with only the articles that its histories or candidates name.

        It is for scoring only. Training's catalogue is public, and must not follow the log.
        """
        used = np.zeros(len(self.articles), bool)
        used[self.history.values] = True
        used[self.candidates.values] = True
        places = used.cumsum(dtype=np.int32) - 1
        return replace(
            self,
            articles=self.articles.take(np.flatnonzero(used).tolist()),
            publication_times=None if self.publication_times is None else self.published[used],
            history=replace(self.history, values=places[self.history.values]),
            candidates=replace(self.candidates, values=places[self.candidates.values]),
        )

    def with_roster(self, reader_ids: list[str]) -> "Log":
        """Return the log for this roster. A reader who is on it but not in the log has no data."""
        places = {reader: place for place, reader in enumerate(reader_ids)}
        new_places = np.array([places.get(own, -1) for own in self.reader_ids], np.int32)
        reader = new_places[self.reader]
        is_kept = reader >= 0
        return replace(self.select(is_kept), reader_ids=reader_ids, reader=reader[is_kept])

    def select(self, impressions: NDArray[np.bool_]) -> "Log":
        """Return the marked impressions, with a roster of only their readers."""
        readers, reader = np.unique(self.reader[impressions], return_inverse=True)
        history = np.repeat(impressions, self.history.lengths)
        candidates = np.repeat(impressions, self.candidates.lengths)
        return replace(
            self,
            reader_ids=[self.reader_ids[kept] for kept in readers],
            impression_ids=self.impression_ids[impressions],
            reader=reader.astype(np.int32),
            time=self.time[impressions],
            history=Ragged(self.history.values[history], self.history.lengths[impressions]),
            candidates=Ragged(
                self.candidates.values[candidates], self.candidates.lengths[impressions]
            ),
            clicked=None if self.clicked is None else self.clicked[candidates],
        )
