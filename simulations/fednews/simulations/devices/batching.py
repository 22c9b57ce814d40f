"""The clipped sum of many readers' gradients, in chunks of bounded memory."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.server.hardware import Hardware
from fednews.server.models.architecture import trainable
from fednews.simulations.devices.reader_gradients import OneGradient, ReaderGradients

Model = TypeVar("Model", bound=nn.Module)
AnyChunk = TypeVar("AnyChunk")
# More threads than this wait for the interpreter more than they gain.
MAX_WORKERS = 4
CPU_CHUNK_VALUES = 12_000_000
# Impressions share a batch if their candidates round up to the same multiple of this.
CANDIDATE_STEP = 16
# A few cuts save more padding than they cost, even when all would fit in one chunk.
CUTS = 3
PAIR_VALUES = 7  # what one pair of a click and a candidate costs
CANDIDATE_PAIRS = 8  # what a candidate costs by itself, counted in such pairs


class ImpressionGroup(NamedTuple):
    """Impressions of like size, which are padded to one shape and share a batch."""

    places: NDArray[np.int64]  # among the impressions that were grouped
    history: int  # the longest
    candidates: int  # the most

    @property
    def pairs(self) -> int:
        """The cost of the padded batch, in pairs of a click and a candidate."""
        return len(self.places) * (self.history + CANDIDATE_PAIRS) * self.candidates


def chunk_values(device: torch.device) -> int:
    """Return the most values to gather for one chunk. Working on them takes several times that."""
    if device.type != "cuda":
        return CPU_CHUNK_VALUES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, _ = torch.cuda.mem_get_info(device)
    return min(2**30, (free + cached) // 64)


def slices(widths: NDArray[np.int64], limit: int) -> list[slice]:
    """Cut rows, sorted widest first, into runs that hold at most `limit` cells once padded."""
    runs = []
    start = 0
    while start < len(widths):
        stop = start + max(1, limit // int(widths[start]))
        runs.append(slice(start, stop))
        start = stop
    return runs


def like_sized(
    clicks: NDArray[np.integer],
    shown: NDArray[np.integer],
    article_values: int,
    device: torch.device,
) -> list[ImpressionGroup]:
    """Group impressions of like size, and return the costliest group first.

    `clicks` and `shown` are the lengths of each impression's history and candidates.
    `article_values` is what one article costs, or 0 if only its pairs with others do.
    """
    size_classes = -(-shown // CANDIDATE_STEP)  # rounded up
    limit = chunk_values(device)
    groups = []
    for size_class in np.unique(size_classes).tolist():
        places = np.flatnonzero(size_classes == size_class)
        places = places[np.argsort(-clicks[places], kind="stable")]
        width = int(shown[places].max())
        lengths = clicks[places].clip(min=1).astype(np.int64)
        pairs = (lengths + CANDIDATE_PAIRS) * width
        values = (lengths + width) * article_values + pairs * PAIR_VALUES
        most = min(limit, max(limit // 4, int(values.sum()) // CUTS))
        for run in slices(values, most):
            groups.append(ImpressionGroup(places[run], int(lengths[run.start]), width))
    return sorted(groups, key=lambda group: -group.pairs)


def clipped_sum(
    model: Model,
    chunks: Sequence[AnyChunk],
    losses: Callable[[Model, AnyChunk], Callable[[], Tensor]],
    clip: float,
    hardware: Hardware,
    batched: bool = True,
    parallel: bool = True,
) -> Tensor:
    """Clip each reader's gradient, and return their sum: [weights].

    `losses(model, chunk)` prepares a chunk, and returns a function that computes one loss for each
    of its readers.
    """

    def add(model: Model, chunk: AnyChunk, total: Tensor) -> None:
        reader_gradients(model, chunk, losses, hardware, batched).add_clipped(total, clip)

    length = sum(weight.numel() for weight in trainable(model))
    with hardware.quick_fp32():
        total = add_up(
            model, chunks, add, shape=(length,), device=hardware.device, parallel=parallel
        )
        return total.double()


def workers(device: torch.device) -> int:
    """Return how many threads should share the chunks."""
    return min(torch.get_num_threads(), MAX_WORKERS) if device.type == "cpu" else 1


def add_up(
    model: Model,
    chunks: Sequence[AnyChunk],
    add: Callable[[Model, AnyChunk, Tensor], None],
    shape: tuple[int, ...],
    device: torch.device,
    parallel: bool = True,
) -> Tensor:
    """Call `add(model, chunk, total)` for every chunk, and return the total.

    The total starts as zeros of this `shape`. Each tensor operation is too small to share between
    cores, so each core takes whole chunks.
    """
    count = min(workers(device), len(chunks)) if parallel else 1
    # Gradients are caught by hooks on the model, so each worker needs its own.
    models = [model, *(copy.deepcopy(model) for _ in range(count - 1))]

    def sum_of_worker(worker: int) -> Tensor:
        total = torch.zeros(shape, device=device)
        for chunk in chunks[worker :: len(models)]:
            add(models[worker], chunk, total)
        return total

    if count <= 1:
        return sum_of_worker(0)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=lambda: torch.set_num_threads(threads // count))
    try:
        with pool:
            return reduce(Tensor.add_, pool.map(sum_of_worker, range(count)))
    finally:
        torch.set_num_threads(threads)


def reader_gradients(
    model: Model,
    chunk: AnyChunk,
    losses: Callable[[Model, AnyChunk], Callable[[], Tensor]],
    hardware: Hardware,
    batched: bool,
) -> ReaderGradients | OneGradient:
    """Return the gradients of a chunk's readers. Unless `batched`, it must have only one."""
    compute_losses = losses(model, chunk)

    def run() -> Tensor:
        with hardware.autocast():
            return compute_losses()

    if batched:
        return ReaderGradients(model, run)
    return OneGradient(model, run)
