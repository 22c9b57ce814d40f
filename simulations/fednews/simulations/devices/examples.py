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
    """Return the array as a tensor on `device`, without waiting for a GPU's earlier work."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class Rows:
    """Rows of different lengths, as stretches of one flat tensor whose first value is padding."""

    values: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, ragged: Ragged, values: NDArray[np.generic], device: torch.device) -> "Rows":
        """Return `values` on `device`, cut into rows as `ragged` is."""
        # The zero in front is what padding reads.
        flat = np.concatenate([np.zeros(1, values.dtype), values])
        return cls(
            values=torch.from_numpy(flat).to(device),
            starts=torch.from_numpy(ragged.starts + 1).to(device),
            lengths=torch.from_numpy(ragged.lengths.astype(np.int64)).to(device),
        )

    def last(self, count: int) -> "Rows":
        """Return the rows, each cut to its last `count` values."""
        lengths = self.lengths.clamp(max=count)
        return Rows(self.values, self.starts + self.lengths - lengths, lengths)

    def places(self, rows: Tensor, width: int) -> Tensor:
        """Return where these rows' values are, padded with 0: [*rows.shape, width]."""
        columns = torch.arange(width, device=rows.device)
        is_padding = columns >= self.lengths[rows][..., None]
        return (self.starts[rows][..., None] + columns).masked_fill_(is_padding, 0)

    def padded(self, rows: Tensor, width: int) -> Tensor:
        """Return these rows' values, padded with 0: [*rows.shape, width]."""
        return self.values.take(self.places(rows, width))


class Chunk(NamedTuple):
    """Readers who share a batch, with the sizes that a GPU would otherwise be asked for."""

    impressions: Tensor  # [readers, impressions]
    history: int
    candidates: int
    one_history: bool  # for all of a reader's impressions, as in MIND; it is then gathered once
    dropout_keys: Tensor | None = None  # [readers], if the model drops any values


class ExampleSizes(NamedTuple):
    """The sizes of each reader's examples, kept on the CPU. Every field is [readers]."""

    impressions: NDArray[np.int32]
    history: NDArray[np.int32]  # the longest
    candidates: NDArray[np.int32]
    one_history: NDArray[np.bool_]  # whether all of the reader's impressions have the same


class ImpressionSizes(NamedTuple):
    """Some readers' impressions and their sizes, kept on the CPU. Every field is [impressions]."""

    impressions: NDArray[np.int32]  # places in the log
    owners: NDArray[np.int64]  # places among the readers
    history: NDArray[np.int32]
    candidates: NDArray[np.int32]


class ChosenCandidates(NamedTuple):
    """The candidates that a device keeps of each impression."""

    is_kept: NDArray[np.bool_]  # beside the log's candidates.values
    counts: NDArray[np.int32]  # of each impression
    is_useful: NDArray[np.bool_]  # whether an impression keeps both a click and a skip


@dataclass(frozen=True)
class Examples:
    """What each reader trains on. A reader's examples depend on that reader's data alone."""

    history: Rows
    candidates: Rows
    clicked: Tensor  # beside candidates.values
    by_reader: Rows  # each reader's impressions, oldest first
    ages: Tensor | None  # beside candidates.values
    sizes: ExampleSizes
    # These stay on the CPU, so that planning a batch never waits for a GPU.
    _latest: Ragged  # each reader's impressions
    _history_lengths: NDArray[np.int32]  # of every impression
    _candidate_counts: NDArray[np.int32]

    @classmethod
    def cut(
        cls,
        log: Log,
        catalogue: list[str],
        shape: InputShape,
        device: torch.device,
        parts: Architecture | None = None,
    ) -> "Examples":
        """Return each reader's latest impressions that had a click and a skip, cut to `shape`.

        Articles are numbered by their places in `catalogue`, from 1.
        """
        published = {article: number for number, article in enumerate(catalogue, 1)}
        numbers = np.array(
            [published.get(article, ABSENT) for article in log.articles.ids], np.int32
        )
        kept, lengths, is_useful = choose_candidates(log, numbers != ABSENT, shape)
        candidates = Ragged(numbers[log.candidates.values[kept]], lengths)

        useful = np.flatnonzero(is_useful)
        useful = useful[
            np.lexsort([log.impression_ids[useful], log.time[useful], log.reader[useful]])
        ]
        counts = np.bincount(log.reader[useful], minlength=log.readers).astype(np.int32)
        by_reader = Ragged(useful.astype(np.int32), counts)
        place_from_end = np.repeat(counts.cumsum(), counts) - np.arange(len(useful))
        latest = useful[place_from_end <= shape.impressions]
        sizes = _sizes(log, latest, lengths, shape)

        ages = None
        if parts and "ages" in parts.reads:
            ages = Rows.of(candidates, candidate_ages(log)[kept], device).values
        return cls(
            history=Rows.of(log.history, numbers[log.history.values], device).last(shape.history),
            candidates=Rows.of(candidates, candidates.values, device),
            clicked=Rows.of(candidates, log.labels[kept], device).values,
            by_reader=Rows.of(by_reader, useful, device).last(shape.impressions),
            ages=ages,
            sizes=sizes,
            _latest=Ragged(latest.astype(np.int32), sizes.impressions),
            _history_lengths=log.history.lengths.clip(max=shape.history),
            _candidate_counts=lengths,
        )

    def chunk(self, readers: Readers) -> Chunk:
        """Return the chunk of readers who all have the same number of impressions, above 0."""
        sizes = self.sizes
        count = int(sizes.impressions[readers[0]])
        return Chunk(
            impressions=self.by_reader.padded(on(self.clicked.device, readers), count),
            history=max(1, int(sizes.history[readers].max())),
            candidates=int(sizes.candidates[readers].max()),
            one_history=bool(sizes.one_history[readers].all()),
        )

    def impressions_of(self, readers: Readers) -> ImpressionSizes:
        """Return the impressions that these readers train on, with their sizes."""
        places, owners = self._latest.places(readers)
        impressions = self._latest.values[places]
        return ImpressionSizes(
            impressions=impressions,
            owners=owners,
            history=self._history_lengths[impressions],
            candidates=self._candidate_counts[impressions],
        )

    def of_reader(self, reader: int) -> Batch:
        """Return a batch of one reader's examples."""
        return self.batch(self.chunk(np.array([reader])))

    def pooled(self, impressions: Tensor) -> Batch:
        """Gather impressions of any readers, as if each were a reader's only one."""
        chunk = Chunk(
            impressions=impressions[:, None],
            history=max(1, int(self.history.lengths[impressions].max())),
            candidates=int(self.candidates.lengths[impressions].max()),
            one_history=True,
        )
        return self.batch(chunk)

    def batch(self, chunk: Chunk) -> Batch:
        """Gather a chunk's histories, candidates, labels and ages into padded tensors."""
        with_history = chunk.impressions[:, :1] if chunk.one_history else chunk.impressions
        places = self.candidates.places(chunk.impressions, chunk.candidates)
        return Batch(
            history=self.history.padded(with_history, chunk.history),
            candidates=self.candidates.values.take(places),
            clicked=self.clicked.take(places),
            ages=None if self.ages is None else self.ages.take(places),
        )


def choose_candidates(
    log: Log, is_published: NDArray[np.bool_], shape: InputShape
) -> ChosenCandidates:
    """Keep each impression's first published clicks, and fill it up with its first skips."""
    blocks = []
    for _, span, shown in log.candidates.blocks():
        known = is_published[shown.values]
        labels = log.labels[span]
        clicks = labels & known
        clicks &= shown.rank(clicks) < shape.clicks
        click_counts = shown.count(clicks)
        skips = ~labels & known
        skips &= shown.rank(skips) < np.repeat(shape.candidates - click_counts, shown.lengths)
        skip_counts = shown.count(skips)
        blocks.append(
            ChosenCandidates(
                is_kept=clicks | skips,
                counts=click_counts + skip_counts,
                is_useful=(click_counts > 0) & (skip_counts > 0),
            )
        )
    return ChosenCandidates(*map(np.concatenate, zip(*blocks, strict=True)))


def _sizes(
    log: Log, used: NDArray[np.int64], candidates: NDArray[np.int32], shape: InputShape
) -> ExampleSizes:
    """Measure each reader's examples. `used` has their impressions, reader by reader."""
    readers = log.reader[used]
    longest_history = np.zeros(log.readers, np.int32)
    np.maximum.at(longest_history, readers, log.history.lengths[used].clip(max=shape.history))
    most_candidates = np.zeros(log.readers, np.int32)
    np.maximum.at(most_candidates, readers, candidates[used])
    follows = np.flatnonzero(readers[1:] == readers[:-1])
    changed = ~log.history.rows_equal(used[follows], used[follows + 1])
    one_history = np.bincount(readers[follows[changed]], minlength=log.readers) == 0
    counts = np.bincount(readers, minlength=log.readers).astype(np.int32)
    return ExampleSizes(counts, longest_history, most_candidates, one_history)


def candidate_ages(log: Log) -> NDArray[np.float32]:
    """Return each candidate's age when it was shown, in whole hours since publication."""
    ages = np.empty(len(log.candidates.values), np.float32)
    for rows, span, shown in log.candidates.blocks():
        seconds = np.repeat(log.seconds[rows], shown.lengths) - log.published[shown.values]
        ages[span] = seconds.clip(min=0) // 3600
    return ages
