"""The clipped sum of many readers' gradients, in chunks of bounded memory."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.server.hardware import Hardware
from fednews.server.models.architecture import trainable
from fednews.simulations.devices.reader_gradients import OneGradient, ReaderGradients

Model = TypeVar("Model", bound=nn.Module)
Chunk = TypeVar("Chunk")
# More threads than this wait for the interpreter more than they gain.
MAX_WORKERS = 4
CPU_CHUNK_VALUES = 12_000_000
# Impressions share a batch if their candidates round up to the same multiple of this.
CANDIDATE_STEP = 16
CUTS = 3
PAIR_VALUES = 7  # for a click and a candidate


def chunk_values(device: torch.device) -> int:
    """Return the most values to gather for one chunk. Working on them takes several times that."""
    if device.type != "cuda":
        return CPU_CHUNK_VALUES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(2**30, (torch.cuda.mem_get_info(device)[0] + cached) // 64)


def slices(widths: NDArray[np.int64], limit: int) -> list[slice]:
    """Cut rows, sorted widest first, into runs that hold at most `limit` cells once padded."""
    runs, start = [], 0
    while start < len(widths):
        stop = start + max(1, limit // int(widths[start]))
        runs.append(slice(start, stop))
        start = stop
    return runs


def like_sized(
    clicks: NDArray[np.integer], shown: NDArray[np.integer], each: int, device: torch.device
) -> list[tuple[NDArray[np.int64], int, int]]:
    """Group impressions: their places, longest history and most candidates, largest group first.

    `each` is the values that an article costs, or 0 if only its pairs with others do.
    """
    classes, limit, groups = -(-shown // CANDIDATE_STEP), chunk_values(device), []
    for size in np.unique(classes).tolist():
        places = np.flatnonzero(classes == size)
        places = places[np.argsort(-clicks[places], kind="stable")]
        width, lengths = int(shown[places].max()), clicks[places].clip(min=1).astype(np.int64)
        values = (lengths + width) * each + (lengths + 8) * width * PAIR_VALUES
        # A few cuts save more padding than they cost, even when all would fit.
        most = min(limit, max(limit // 4, int(values.sum()) // CUTS))
        groups += [(places[run], int(lengths[run.start]), width) for run in slices(values, most)]
    return sorted(groups, key=lambda group: -len(group[0]) * (group[1] + 8) * group[2])


def clipped_sum(
    model: Model,
    chunks: Sequence[Chunk],
    losses: Callable[[Model, Chunk], Callable[[], Tensor]],
    clip: float,
    hardware: Hardware,
    batched: bool = True,
    parallel: bool = True,
) -> Tensor:
    """Clip each reader's gradient and add them up. `losses` readies a chunk's, one a reader."""

    def add(model: Model, chunk: Chunk, total: Tensor) -> None:
        reader_gradients(model, chunk, losses, hardware, batched).add_clipped(total, clip)

    length = sum(weight.numel() for weight in trainable(model))
    with hardware.quick_fp32():
        return add_up(model, chunks, add, (length,), hardware.device, parallel).double()


def workers(device: torch.device) -> int:
    return min(torch.get_num_threads(), MAX_WORKERS) if device.type == "cpu" else 1


def add_up(
    model: Model,
    chunks: Sequence[Chunk],
    add: Callable[[Model, Chunk, Tensor], None],
    shape: tuple[int, ...],
    device: torch.device,
    parallel: bool = True,
) -> Tensor:
    """Return what `add` makes of zeros. Steps are small, so each core takes whole chunks."""
    count = min(workers(device), len(chunks)) if parallel else 1
    # Gradients are caught by hooks on the model, so each worker needs its own.
    models = [model, *(copy.deepcopy(model) for _ in range(count - 1))]

    def share(worker: int) -> Tensor:
        total = torch.zeros(shape, device=device)
        for chunk in chunks[worker :: len(models)]:
            add(models[worker], chunk, total)
        return total

    if count <= 1:
        return share(0)
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=lambda: torch.set_num_threads(threads // count))
    try:
        with pool:
            return reduce(Tensor.add_, pool.map(share, range(count)))
    finally:
        torch.set_num_threads(threads)


def reader_gradients(
    model: Model,
    chunk: Chunk,
    losses: Callable[[Model, Chunk], Callable[[], Tensor]],
    hardware: Hardware,
    batched: bool,
) -> ReaderGradients | OneGradient:
    work_out = losses(model, chunk)

    def run() -> Tensor:
        with hardware.autocast():
            return work_out()

    return (ReaderGradients if batched else OneGradient)(model, run)
