"""Dealing a pooled log out to nodes, to try a deployment with it."""

import shutil
import zlib
from pathlib import Path

import polars as pl

from fednews.shared.atomic import atomic_folder, require_vacant
from fednews.shared.errors import InputError
from fednews.simulations.mind import ENTITY_VECTORS, find_split, has_split
from fednews.simulations.splits import read_labelled
from fednews.simulations.tsv import TsvFile


def shard(data: Path | str, out: Path | str, nodes: int) -> None:
    """Write `out`/node-N, each a split, and `out`/server, with the catalogue and dev.

    A reader's node follows from their id alone, so a later log finds the same ledger.
    """
    data, out = Path(data), Path(out)
    require_vacant(out)
    train = find_split(data, "train")
    node_of = {r: zlib.crc32(r.encode()) % nodes for r in read_labelled(train).reader_ids}
    if len(set(node_of.values())) < nodes:
        raise InputError(f"{len(node_of):,} readers are too few for {nodes} nodes")
    with atomic_folder(out) as draft:
        folders = [draft / f"node-{node}" for node in range(nodes)]
        _copy(train, "news.tsv", draft / "server" / "train")
        for folder in folders:
            shutil.copytree(draft / "server" / "train", folder)
        _copy(train, ENTITY_VECTORS, draft / "server" / "train")
        if has_split(data, "dev"):
            for name in ("news.tsv", "behaviors.tsv", ENTITY_VECTORS):
                _copy(find_split(data, "dev"), name, draft / "server" / "dev")
        reader = pl.col("fields").list.get(1, null_on_oob=True).str.strip_chars()
        for block in TsvFile(train, "behaviors.tsv").blocks():
            # A header row has no reader, and so no node.
            block = block.with_columns(node=reader.replace_strict(node_of, default=None))
            for (node,), rows in block.drop_nulls("node").group_by("node"):
                _append(rows, folders[node] / "behaviors.tsv")


def _copy(split: Path, name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    file = TsvFile(split, name)
    for block in file.blocks() if name != ENTITY_VECTORS or file.exists() else ():
        _append(block, folder / name)


def _append(rows: pl.DataFrame, path: Path) -> None:
    with path.open("ab") as file:
        lines = rows.select(pl.col("fields").list.join("\t"))
        lines.write_csv(file, include_header=False, quote_style="never")
