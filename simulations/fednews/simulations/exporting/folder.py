"""The folder that `fednews export` writes: catalogue.parquet, and model/."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.news_model import NewsSide
from fednews.server.recommending.recommender import Recommender
from fednews.server.recommending.tower import Tower
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.encoder_files import first_line
from fednews.shared.catalogue import Articles
from fednews.shared.configuration.plugins import as_address, forget_changed
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.shared.storage.atomic import atomic_folder, require_vacant
from fednews.simulations.data.frames import DataFrame, as_folder
from fednews.simulations.evaluation import dataset_for
from fednews.simulations.loaded_run import as_articles
from fednews.simulations.results import Export
from fednews.simulations.run_folder import REPORT, read_report

FORMAT = 1
CATALOGUE = "catalogue.parquet"
MODEL = "model"
CHECKED_TITLES = 32
# Of a vector's norm. It leaves room for a run that encodes in bf16.
TOLERANCE = 0.03


def export(
    run: Path | str,
    out: Path | str,
    *,
    data: Path | str | DataFrame | None = None,
    articles: DataFrame | None = None,
    encoder: str | None = None,
    model: str | Architecture | None = None,
    progress: Progress = silent,
    **reading: Any,
) -> Export:
    """Write the vectors of `data`'s articles, and the news model for sentence-transformers.

    `data` and `articles` are as for `simulate`, and by default the run's own folder.
    `reading` takes the options of DataOptions.
    """
    run = Path(run)
    out = Path(out)
    require_vacant(out)
    forget_changed()
    recommender = Recommender.load(run, "cpu", encoder, as_address(model) if model else None)
    if recommender.architecture.personal_news:
        raise InputError(f"the news vectors of {recommender.model} depend on the reader")
    news = recommender.news.requires_grad_(False)
    with as_folder(_own_data(run) if data is None else data, articles) as source:
        dataset = dataset_for(run, source.folder, reading)
        catalogues = [split.articles for split in (dataset.train, dataset.dev) if split]
        tables = [_vectors(news, catalogue, progress) for catalogue in catalogues]
    table = pl.concat(tables).unique("id", keep="first", maintain_order=True)
    no_model = _why_no_model(news)
    has_code = False
    with atomic_folder(out) as draft:
        table.write_parquet(draft / CATALOGUE, metadata={"fednews.format": str(FORMAT)})
        if not no_model:
            has_code = _write_model(news, table["title"][:CHECKED_TITLES].to_list(), draft / MODEL)
    return {
        "catalogue": str(out / CATALOGUE),
        "articles": len(table),
        "model": None if no_model else str(out / MODEL),
        "no_model": no_model,
        "has_code": has_code,
        "title_only": not no_model and _reads_more_than_titles(news, table[:CHECKED_TITLES]),
    }


def _own_data(run: Path) -> Path:
    data = Path(read_report(run)["data"]) if (run / REPORT).is_file() else None
    if not (data and data.exists()):
        raise InputError(
            f"the data that {run} was trained on is not at hand; "
            "give its folder as data, or in Python its DataFrames"
        )
    return data


def _vectors(news: NewsSide, articles: Articles, progress: Progress) -> pl.DataFrame:
    vectors = news.vectors(news.encode(articles, progress)).numpy()
    columns = {"id": articles.ids, "title": articles.titles, "category": articles.categories}
    return pl.DataFrame({**columns, "appeal": vectors[:, 0], "vector": vectors[:, 1:].copy()})


def _why_no_model(news: NewsSide) -> str | None:
    if not isinstance(news.text_encoder, TextEncoder):
        return "the run read no titles"
    if isinstance(news, Tower) and news.reader.word_vectors:
        return "the run's word_vectors come with no tokenizer that sentence-transformers has"
    return None


def _write_model(news: NewsSide, titles: list[str], folder: Path) -> bool:
    """Write the model, unless it gives these titles other vectors than the run does."""
    from fednews.simulations.exporting import sentence_model  # its libraries take seconds to load

    try:
        model = sentence_model.as_sentence_model(news)
        found = model.encode(titles, show_progress_bar=False)
    except (RuntimeError, TypeError, ValueError) as error:  # a user's model may do anything
        cause = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise InputError(f"this news model cannot be exported: {cause}") from error
    expected = _vectors(news, as_articles(titles), silent)["vector"].to_numpy()
    if not np.linalg.norm(found - expected) <= TOLERANCE * np.linalg.norm(expected):
        raise InputError(
            "the exported model would give other vectors than the run. If the news encoder is "
            "your own, padding must not change what it returns"
        )
    return sentence_model.save(model, folder)


def _reads_more_than_titles(news: NewsSide, rows: pl.DataFrame) -> bool:
    bare = _vectors(news, as_articles(rows["title"].to_list()), silent)["vector"].to_numpy()
    return not np.allclose(bare, rows["vector"].to_numpy(), atol=1e-3)
