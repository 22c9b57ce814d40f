"""A log as tensors, from which batches are gathered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.article_table import ABSENT
from fednews.server.recommending.device_model import Batch
from fednews.shared.catalogue import InputShape
from fednews.simulations.log import Log, Ragged

Readers = NDArray[np.int64]


def on(device: torch.device, array: NDArray[np.generic]) -> Tensor:
    """Copy without waiting for a GPU's earlier work."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class Rows:
    """Stretches of one flat tensor."""

    values: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, ragged: Ragged, values: NDArray[np.generic], device: torch.device) -> "Rows":
        # The zero in front is what padding reads.
        flat = np.concatenate([np.zeros(1, values.dtype), values])
        arrays = flat, ragged.starts + 1, ragged.lengths.astype(np.int64)
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def last(self, count: int) -> "Rows":
        lengths = self.lengths.clamp(max=count)
        return Rows(self.values, self.starts + self.lengths - lengths, lengths)

    def places(self, rows: Tensor, width: int) -> Tensor:
        """Return where these rows' values are, padded with 0: [*rows.shape, width]."""
        columns = torch.arange(width, device=rows.device)
        return (self.starts[rows][..., None] + columns) * (columns < self.lengths[rows][..., None])

    def padded(self, rows: Tensor, width: int) -> Tensor:
        return self.values.take(self.places(rows, width))


class Chunk(NamedTuple):
    """Readers who share a batch, with the sizes that a GPU would otherwise be asked for."""

    impressions: Tensor  # [readers, impressions]
    history: int
    candidates: int
    one_history: bool  # for all of a reader's impressions, as in MIND; it is then gathered once


class ExampleSizes(NamedTuple):
    """Of each reader's examples, on the host."""

    impressions: NDArray[np.int32]
    history: NDArray[np.int32]  # the longest
    candidates: NDArray[np.int32]
    one_history: NDArray[np.bool_]


@dataclass(frozen=True)
class Examples:
    """What each reader trains on. A reader's examples depend on that reader's data alone."""

    history: Rows
    candidates: Rows
    clicked: Tensor  # beside candidates.values
    by_reader: Rows  # each reader's impressions, oldest first
    ages: Tensor | None  # beside candidates.values
    sizes: ExampleSizes
    # On the host: each reader's impressions, and every impression's clicks and candidates.
    _latest: Ragged
    _lengths: tuple[NDArray[np.int32], NDArray[np.int32]]

    @classmethod
    def cut(
        cls,
        log: Log,
        catalogue: list[str],
        shape: InputShape,
        device: torch.device,
        parts: Architecture | None = None,
    ) -> "Examples":
        """Keep the latest impressions that had both a click and a choice, cut to `shape`."""
        published = {article: number for number, article in enumerate(catalogue, 1)}
        numbers = np.array(
            [published.get(article, ABSENT) for article in log.articles.ids], np.int32
        )
        kept, lengths, is_useful = _choose_candidates(log, numbers != ABSENT, shape)
        candidates = Ragged(numbers[log.candidates.values[kept]], lengths)

        useful = np.flatnonzero(is_useful)
        useful = useful[
            np.lexsort([log.impression_ids[useful], log.time[useful], log.reader[useful]])
        ]
        counts = np.bincount(log.reader[useful], minlength=log.readers).astype(np.int32)
        by_reader = Ragged(useful.astype(np.int32), counts)
        latest = useful[
            np.repeat(counts.cumsum(), counts) - np.arange(len(useful)) <= shape.impressions
        ]

        ages = None
        if parts and "ages" in parts.reads:
            ages = Rows.of(candidates, candidate_ages(log)[kept], device).values
        return cls(
            Rows.of(log.history, numbers[log.history.values], device).last(shape.history),
            Rows.of(candidates, candidates.values, device),
            Rows.of(candidates, log.labels[kept], device).values,
            Rows.of(by_reader, useful, device).last(shape.impressions),
            ages,
            sizes := _sizes(log, latest, lengths, shape),
            Ragged(latest.astype(np.int32), sizes.impressions),
            (log.history.lengths.clip(max=shape.history), lengths),
        )

    def chunk(self, readers: NDArray[np.int64]) -> Chunk:
        """They must all have the same number of impressions, and at least one."""
        count, history, candidates, one_history = (each[readers] for each in self.sizes)
        numbers = on(self.clicked.device, readers)
        impressions = self.by_reader.padded(numbers, int(count[0]))
        widths = max(1, int(history.max())), int(candidates.max())
        return Chunk(impressions, *widths, bool(one_history.all()))

    def impressions_of(self, readers: NDArray[np.int64]) -> tuple[NDArray[np.integer], ...]:
        """Return them, their owners' places in `readers`, and their clicks and candidates."""
        places, owners = self._latest.places(readers)
        impressions = self._latest.values[places]
        return impressions, owners, *(each[impressions] for each in self._lengths)

    def of_reader(self, reader: int) -> Batch:
        return self.batch(self.chunk(np.array([reader])))

    def pooled(self, impressions: Tensor) -> Batch:
        """Gather impressions of any readers, as if each were a reader's only one."""
        history, shown = (
            int(r.lengths[impressions].max()) for r in (self.history, self.candidates)
        )
        return self.batch(Chunk(impressions[:, None], max(1, history), shown, True))

    def batch(self, chunk: Chunk) -> Batch:
        with_history = chunk.impressions[:, :1] if chunk.one_history else chunk.impressions
        places = self.candidates.places(chunk.impressions, chunk.candidates)
        return Batch(
            self.history.padded(with_history, chunk.history),
            self.candidates.values.take(places),
            self.clicked.take(places),
            None if self.ages is None else self.ages.take(places),
        )


def _choose_candidates(
    log: Log, is_published: NDArray[np.bool_], shape: InputShape
) -> tuple[NDArray[np.bool_], NDArray[np.int32], NDArray[np.bool_]]:
    """Return which candidates are kept, how many of each impression, and if it has both kinds."""
    results = []
    for _, span, shown in log.candidates.blocks():
        known, labels = is_published[shown.values], log.labels[span]
        clicks, skips = labels & known, ~labels & known
        clicks &= shown.rank(clicks) < shape.clicks
        click_counts = shown.count(clicks)
        skips &= shown.rank(skips) < np.repeat(shape.candidates - click_counts, shown.lengths)
        skip_counts = shown.count(skips)
        results.append(
            (clicks | skips, click_counts + skip_counts, (click_counts * skip_counts) > 0)
        )
    kept, lengths, is_useful = map(np.concatenate, zip(*results, strict=True))
    return kept, lengths, is_useful


def _sizes(
    log: Log, used: NDArray[np.int64], candidates: NDArray[np.int32], shape: InputShape
) -> ExampleSizes:
    """`used` has the impressions that are trained on, reader by reader."""
    readers, longest = log.reader[used], np.zeros((2, log.readers), np.int32)
    np.maximum.at(longest[0], readers, log.history.lengths[used].clip(max=shape.history))
    np.maximum.at(longest[1], readers, candidates[used])
    follows = np.flatnonzero(readers[1:] == readers[:-1])
    changed = ~log.history.rows_equal(used[follows], used[follows + 1])
    one_history = np.bincount(readers[follows[changed]], minlength=log.readers) == 0
    counts = np.bincount(readers, minlength=log.readers).astype(np.int32)
    return ExampleSizes(counts, longest[0], longest[1], one_history)


def candidate_ages(log: Log) -> NDArray[np.float32]:
    """Return whole hours since publication."""
    ages = np.empty(len(log.candidates.values), np.float32)
    for rows, span, shown in log.candidates.blocks():
        seconds = np.repeat(log.seconds[rows], shown.lengths) - log.published[shown.values]
        ages[span] = seconds.clip(min=0) // 3600
    return ages
