"""Dealing a pooled log out to nodes, to try a deployment with it."""

import zlib
from pathlib import Path

import numpy as np

from fednews.shared.errors import InputError
from fednews.shared.storage.atomic import atomic_folder, require_vacant
from fednews.simulations.data.dataset import CONDITIONS_FILE, Dataset, Part
from fednews.simulations.data.options import DataOptions
from fednews.simulations.generator.mind_writer import write_articles, write_log


def shard(
    data: Path | str, out: Path | str, nodes: int, options: DataOptions | None = None
) -> Part:
    """Write `out`/node-N, each a split, and `out`/server, with the catalogue and dev.

    A reader's node follows from their id alone, so a later log finds the same ledger.
    Return which impressions were dealt out.
    """
    out = Path(out)
    require_vacant(out)
    dataset = Dataset(data, options)
    is_divided = options is not None and options.split_at is not None
    part = dataset.training_part if is_divided else Part("train", dataset.train.path)
    log = part.of(dataset.train.labelled)
    dev = None
    if is_divided:
        dev = dataset.scoring
    elif dataset.dev:
        dev = dataset.dev.labelled
    if not any(log.articles.titles):
        raise InputError(f"shards are in MIND's format, which needs titles, and {data} has none")
    node_of = np.array([zlib.crc32(reader.encode()) % nodes for reader in log.reader_ids])
    if len(set(node_of.tolist())) < nodes:
        raise InputError(f"{log.readers:,} readers are too few for {nodes} nodes")
    with atomic_folder(out) as draft:
        server = draft / "server"
        write_articles(log.articles, server / "train", with_vectors=True)
        if conditions := dataset.train.conditions:  # MIND's format would lose them
            (server / "train" / CONDITIONS_FILE).write_text("\n".join(conditions), "utf-8")
        if dev:
            write_articles(dev.articles, server / "dev", with_vectors=True)
            write_log(dev, server / "dev")
        for node in range(nodes):
            write_articles(log.articles, draft / f"node-{node}", with_vectors=False)
            write_log(log.select(node_of[log.reader] == node), draft / f"node-{node}")
    return part
