"""A finished run as an object, for notebooks and scripts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.text.encoder import TextEncoder
from fednews.shared.catalogue import Articles
from fednews.shared.configuration.options import read_toml
from fednews.shared.configuration.plugins import as_address, forget_changed
from fednews.shared.errors import InputError
from fednews.simulations import run_folder
from fednews.simulations.log import Log, Ragged
from fednews.simulations.scoring.metrics import NAMES
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.history import COLUMNS

Categories = Mapping[str, str]  # by headline
_COUNTS = ("round", "rounds", "bytes")


def load_run(
    path: Path | str,
    *,
    device: str = "auto",
    encoder: str | None = None,
    model: str | Architecture | None = None,
) -> "Run":
    """Open a run folder. `model` must be given if it was the user's own, and is to be run."""
    folder = Path(path)
    if not (folder / run_folder.REPORT).is_file():
        raise InputError(f"{folder} is not a run: it has no {run_folder.REPORT}")
    forget_changed()
    address = as_address(model, "MODEL") if model else None
    return Run(folder, run_folder.read_report(folder), device, encoder, address)


@dataclass(frozen=True, repr=False)
class Run:
    """A run's results, and its model, which is loaded when it is first used."""

    folder: Path
    report: dict[str, Any]  # run.json
    _device: str
    _encoder: str | None
    _model: str | None

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {self.report['method']}, {self.report['model']}>"

    @cached_property
    def options(self) -> dict[str, Any]:
        """Every option that the run had."""
        return read_toml(self.folder / run_folder.CONFIG)

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """A row for the model, one for the floor, and one for the replay if there was one."""
        parts = {"model": "metrics", "floor": "floor", "replay": "replay"}
        rows = [
            {"scores": name, **{metric: figures.get(metric) for metric in NAMES}}
            for name, key in parts.items()
            if (figures := self.report.get(key))
        ]
        return pl.DataFrame(rows, {"scores": pl.String, **dict.fromkeys(NAMES, pl.Float64)})

    @cached_property
    def history(self) -> pl.DataFrame:
        """The learning curve. It has no rows unless the run was asked for one."""
        schema = {name: pl.Int64 if name in _COUNTS else pl.Float64 for name in COLUMNS}
        path = self.folder / run_folder.HISTORY
        if not path.is_file():
            return pl.DataFrame(schema=schema)
        try:
            return pl.read_csv(path, schema_overrides=schema)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{path} is damaged, or was not written by fednews") from error

    @cached_property
    def recommender(self) -> Recommender:
        """The torch model."""
        return Recommender.load(self.folder, self._device, self._encoder, self._model)

    def vectors(
        self, titles: Iterable[str], categories: Categories | None = None
    ) -> NDArray[np.float32]:
        """Return the news model's content vector for each headline: [headlines, dim]."""
        news = self.recommender.news
        if self.recommender.architecture.personal_news:
            raise InputError(f"the news vectors of {self.recommender.model} depend on the reader")
        headlines = _headlines("titles", titles)
        if not headlines:
            return np.zeros((0, news.dim), np.float32)
        encoded = self._encoded(as_articles(headlines, categories))
        return news.vectors(encoded)[:, 1:].cpu().numpy()

    def recommend(
        self,
        history: Iterable[str],
        candidates: Iterable[str],
        categories: Categories | None = None,
    ) -> pl.DataFrame:
        """Return each candidate's title and score, best first. The history is oldest first."""
        read = _headlines("history", history)
        shown = _headlines("candidates", candidates)
        if not shown:
            return pl.DataFrame(schema={"title": pl.String, "score": pl.Float32})
        articles = as_articles(read + shown, categories)
        places = np.arange(len(articles), dtype=np.int32)
        log = Log(
            articles=articles,
            reader_ids=[""],
            impression_ids=np.zeros(1, np.int64),
            reader=np.zeros(1, np.int32),
            time=np.zeros(1, "datetime64[s]"),  # all candidates are equally new
            history=Ragged(places[: len(read)], np.array([len(read)], np.int32)),
            candidates=Ragged(places[len(read) :], np.array([len(shown)], np.int32)),
            clicked=None,
        )
        scores = score(self.recommender, self._encoded(articles), log)
        table = pl.DataFrame({"title": shown, "score": scores})
        return table.sort("score", descending=True, maintain_order=True)

    def _encoded(self, articles: Articles) -> Encoded:
        news = self.recommender.news
        if not isinstance(news.default.encoder, TextEncoder):
            raise InputError(
                f"{self.folder} read own vectors or no content, so cannot read headlines"
            )
        return news.encode(articles)


def as_articles(titles: list[str], categories: Categories | None = None) -> Articles:
    """Return headlines as a catalogue. One with no category shares one with no other headline."""
    ids = [str(place) for place in range(len(titles))]
    known = {} if categories is None else categories
    if not isinstance(known, Mapping):
        raise InputError("categories must be a dict from a headline to its category")
    return Articles(ids, [known.get(title) or f"\0{title}" for title in titles], titles)


def _headlines(name: str, given: Iterable[str]) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of headlines, and not one {type(given).__name__}")
    headlines = list(given)
    for each in headlines:
        if not isinstance(each, str):
            raise InputError(f"{name} must hold only headlines, and has {each!r}")
    return headlines
