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
        starts: NDArray[np.int64] = self.lengths.cumsum(dtype=np.int64) - self.lengths
        return starts

    def places(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return where these rows' values are, and which of the rows each belongs to."""
        lengths = self.lengths[rows]
        owners = np.repeat(np.arange(len(rows)), lengths)
        return np.arange(len(owners)) + (self.starts[rows] - lengths.cumsum() + lengths)[
            owners
        ], owners

    def blocks(self) -> Iterator[tuple[slice, slice, "Ragged"]]:
        """Yield runs of rows, to work on in little memory: which rows, which values, and both."""
        for first in range(0, max(1, len(self.lengths)), BLOCK_ROWS):
            rows = slice(first, first + BLOCK_ROWS)
            start = self.starts[first : first + 1].sum()
            span = slice(start, start + self.lengths[rows].sum())
            yield rows, span, Ragged(self.values[span], self.lengths[rows])

    def rows_equal(self, rows: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.bool_]:
        equal: NDArray[np.bool_] = self.lengths[rows] == self.lengths[others]
        for pairs in np.array_split(np.flatnonzero(equal), len(rows) // BLOCK_ROWS + 1):
            (places, owners), theirs = self.places(rows[pairs]), self.places(others[pairs])[0]
            equal[pairs[owners[self.values[places] != self.values[theirs]]]] = False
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
    reader: NDArray[np.int32]
    time: NDArray[np.datetime64]
    history: Ragged  # oldest first
    candidates: Ragged
    clicked: NDArray[np.bool_] | None  # beside candidates.values; None in a test split
    drawn_negatives: bool = False  # the source had clicks only
    # Each article's, in seconds since 1970, if more is known than these impressions show.
    publication_times: NDArray[np.float64] | None = None
    accounts: tuple[Account, ...] = ()  # of how it was read

    def __len__(self) -> int:
        return len(self.reader)

    @property
    def readers(self) -> int:
        return len(self.reader_ids)

    @property
    def labels(self) -> NDArray[np.bool_]:
        if self.clicked is None:
            raise ValueError("this log has no labels")
        return self.clicked

    @cached_property
    def seconds(self) -> NDArray[np.int64]:
        return self.time.astype("datetime64[s]").astype(np.int64)

    @cached_property
    def published(self) -> NDArray[np.float64]:
        """Each article's time. The start of the hour when it was first shown stands in for it."""
        if self.publication_times is not None:
            return self.publication_times
        first = np.full(len(self.articles), np.inf)
        hours = self.seconds // 3600 * 3600.0
        for rows, _, shown in self.candidates.blocks():
            np.minimum.at(first, shown.values, np.repeat(hours[rows], shown.lengths))
        return first

    def counts(self) -> dict[str, int | None]:
        return {
            "readers": self.readers,
            "impressions": len(self),
            "clicks": None if self.clicked is None else int(self.clicked.sum()),
            "articles": len(self.articles),
        }

    def without_unused_articles(self) -> "Log":
        """For scoring only. Training's catalogue is public, and must not follow the log."""
        used = np.zeros(len(self.articles), bool)
        used[self.history.values] = used[self.candidates.values] = True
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
        reader = np.array([places.get(own, -1) for own in self.reader_ids], np.int32)[self.reader]
        return replace(self.select(reader >= 0), reader_ids=reader_ids, reader=reader[reader >= 0])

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
