"""Using a finished run on any split."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.server.recommender import Recommender
from fednews.shared.atomic import atomic_file
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations.log import Log
from fednews.simulations.metrics import measure, ranks
from fednews.simulations.mind import read_split
from fednews.simulations.scoring import score
from fednews.simulations.splits import check_scorable, read_labelled


def evaluate(
    run: Path | str,
    split: Path | str,
    *,
    device: str = "auto",
    encoder: str | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Return the metrics of the run's frozen model on a split."""
    log = check_scorable(read_labelled(Path(split)), Path(split))
    scores = _scores(Path(run), log, device, encoder, progress)
    return {"protocol": "static", **asdict(measure(scores, log.candidates, log.labels))}


def predict(
    run: Path | str,
    split: Path | str,
    out: Path | str,
    *,
    overwrite: bool = False,
    device: str = "auto",
    encoder: str | None = None,
    progress: Progress = silent,
) -> None:
    """Write MIND's submission format: each impression's id, and its candidates' ranks."""
    out = Path(out)
    if out.is_dir() or (out.exists() and not overwrite):
        raise InputError(f"{out} already exists; name a new file, or set overwrite")
    log = read_split(Path(split))
    scores = _scores(Path(run), log, device, encoder, progress)
    # The format has no ties. A hash of the id breaks them, so that file order does not.
    hashes = np.array([zlib.crc32(article.encode()) for article in log.articles.ids], np.uint32)
    places = ranks(scores, log.candidates, hashes[log.candidates.values])
    rows = np.split(places, log.candidates.starts[1:])
    with atomic_file(out) as draft, draft.open("w", newline="\n") as file:
        for impression, row in zip(log.impression_ids, rows, strict=True):
            file.write(f"{impression} [{','.join(map(str, row.tolist()))}]\n")


def _scores(
    run: Path, log: Log, device: str, encoder: str | None, progress: Progress
) -> NDArray[np.float32]:
    recommender = Recommender.load(run, device, encoder)
    return score(recommender, recommender.news.encode(log.articles, progress), log)
