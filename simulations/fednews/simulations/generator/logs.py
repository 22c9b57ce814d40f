"""Invented logs with MIND's shape. Accuracy on them shows only that the code learns."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.shared.storage.atomic import atomic_folder, require_vacant
from fednews.shared.storage.cache import cache_folder
from fednews.shared.vector_file import NamedVectors
from fednews.simulations.generator.headlines import COMPANIONS, KICKERS, SUBJECTS, WORDINGS
from fednews.simulations.generator.mind_writer import append, joined, labelled, times, write_vectors

MAX_READERS = 5_000_000
MAX_DAYS = 365
TRAIN_HOURS = 5 * 24
LIVE = 400  # articles that can be shown in one hour
_START = datetime(2024, 3, 4)
_TOPICS = [(category, topic) for category, topics in SUBJECTS.items() for topic in topics]
_CATEGORY = np.array([list(SUBJECTS).index(category) for category, _ in _TOPICS])
_COMPANION = np.array([list(SUBJECTS).index(COMPANIONS[category]) for category, _ in _TOPICS])

Integers = NDArray[np.int64]


def generate(
    folder: Path | str,
    readers: int,
    seed: int = 0,
    progress: Progress = silent,
    dev_days: int = 1,
    articles: int | None = None,
) -> None:
    """Write train/ (five days, with exactly `readers` readers) and dev/ into `folder`.

    There are as many articles as readers, unless `articles` says; from 3,000 to 100,000.
    """
    folder = Path(folder)
    if not 1 <= readers <= MAX_READERS:
        raise InputError(f"readers must be from 1 to {MAX_READERS:,}, not {readers:,}")
    if seed < 0:
        raise InputError(f"seed must not be negative, and is {seed}")
    if not 1 <= dev_days <= MAX_DAYS:
        raise InputError(f"dev_days must be from 1 to {MAX_DAYS}, not {dev_days}")
    require_vacant(folder)
    hours_in_all = TRAIN_HOURS + 24 * dev_days
    rng = np.random.default_rng(seed)
    news = _News.invent(int(np.clip(articles or readers, 3000, 100_000)), hours_in_all, rng)
    crowd = _Crowd.invent(readers + readers // 4, news, rng)
    train = np.repeat(np.arange(readers), rng.geometric(1 / 3, readers))
    # Half of one day's dev readers are new. Each further week brings one more visit, on average.
    returning = np.arange(max(0, readers - max(1, readers // 4) * dev_days), len(crowd.favourites))
    dev = np.repeat(returning, rng.geometric(1 / (1.5 + (dev_days - 1) / 7), len(returning)))
    splits = {
        "train": (train, range(TRAIN_HOURS)),
        "dev": (dev, range(TRAIN_HOURS, hours_in_all)),
    }
    with atomic_folder(folder) as draft:
        for name, (visitors, hours) in splits.items():
            (draft / name).mkdir()
            published = news.table.filter(news.published < hours.stop)
            append(published, draft / name / "news.tsv")
            write_vectors(_entity_vectors(), draft / name)
            visits = np.array_split(rng.permutation(visitors), len(hours))
            written = 0
            for hour, present in progress(list(zip(hours, visits, strict=True)), f"Writing {name}"):
                rows = _impressions(news, crowd, present, hour, rng)
                append(rows.with_row_index(offset=written + 1), draft / name / "behaviors.tsv")
                written += len(rows)


def demo_data(readers: int) -> Path:
    """Return a generated data folder, which is kept in the cache."""
    folder = cache_folder() / f"generated-1-{readers}"
    if not folder.exists():
        generate(folder, readers)
    return folder


@dataclass(frozen=True)
class _News:
    table: pl.DataFrame
    topic: Integers
    pull: NDArray[np.float64]
    published: NDArray[np.float64]  # hours from the start
    lifetime: NDArray[np.float64]
    archive: int  # the first articles are older than the log, and fill the histories

    @classmethod
    def invent(cls, count: int, hours: int, rng: np.random.Generator) -> "_News":
        archive = count // 3
        topic = np.arange(count) % len(_TOPICS)
        wording = rng.integers(len(WORDINGS), size=count)
        wordings, rows = list(WORDINGS), []
        for i, (kicker, subject) in enumerate(rng.integers([len(KICKERS), 3], size=(count, 2))):
            category, name = _TOPICS[topic[i]]
            about = SUBJECTS[category][name][subject]
            title = KICKERS[kicker] + wordings[wording[i]].format(about)
            entity = {"WikidataId": f"Q{3 * topic[i] + subject}", "SurfaceForms": [about]}
            entities = json.dumps([entity | {"OccurrenceOffsets": [title.index(about)]}])
            rows.append((f"N{i + 1}", category, name, title, f"On {about}.", "", entities, "[]"))
        published = rng.uniform(-36, hours, count)
        published[:archive] = -1000
        pull = np.array(list(WORDINGS.values()))[wording] + rng.normal(0, 0.5, count)
        lifetime = rng.lognormal(1.5, 0.5, count)
        return cls(pl.DataFrame(rows, orient="row"), topic, pull, published, lifetime, archive)


@dataclass(frozen=True)
class _Crowd:
    favourites: Integers  # [readers, 2] topics
    histories: pl.Series

    @classmethod
    def invent(cls, count: int, news: _News, rng: np.random.Generator) -> "_Crowd":
        topics = len(_TOPICS)
        favourites = rng.integers(topics, size=(count, 2))
        lengths = rng.lognormal(2.95, 1.05, count).clip(max=800).astype(np.int64)
        lengths[rng.random(count) < 0.02] = 0
        texts = []
        for part in np.array_split(np.arange(count), count // 50_000 + 1):
            reader = np.repeat(part, lengths[part])
            topic = favourites[reader, rng.integers(2, size=len(reader))]
            strayed = rng.random(len(reader)) < 0.3
            topic[strayed] = rng.integers(topics, size=strayed.sum())
            read = rng.integers(news.archive // topics, size=len(reader)) * topics + topic
            texts.append(joined(news.table.to_series().gather(read), lengths[part]))
        return cls(favourites, pl.concat(texts))


def _impressions(
    news: _News, crowd: _Crowd, readers: Integers, hour: int, rng: np.random.Generator
) -> pl.DataFrame:
    age = (hour - news.published) / news.lifetime
    heat = np.where(age > 0, np.log(age.clip(min=1e-9)) - age, -np.inf)  # rises, then fades
    live = np.argsort(-heat)[:LIVE]
    live = live[heat[live] > -np.inf]
    count = len(readers)
    sizes = rng.lognormal(3.2, 0.92, count).clip(2, min(300, len(live))).astype(np.int64)
    # Adding Gumbel noise and sorting draws without replacement.
    shown = live[np.argsort(-heat[live] - rng.gumbel(size=(count, len(live))))]
    impression = np.repeat(np.arange(count), sizes)
    shown = shown[np.arange(len(live)) < sizes[:, None]]
    shown = shown[np.lexsort([rng.random(len(shown)), impression])]

    liked, topic = crowd.favourites[readers[impression]], news.topic[shown, None]
    wish = news.pull[shown] + 0.2 * heat[shown] + rng.gumbel(size=len(shown))
    wish += 1.2 * (liked == topic).any(1) + 0.5 * (_CATEGORY[liked] == _CATEGORY[topic]).any(1)
    wish += 1.2 * (_COMPANION[liked] == _CATEGORY[topic]).any(1)
    rank = np.lexsort([-wish, impression]).argsort() - (sizes.cumsum() - sizes)[impression]
    clicked = rank < np.minimum(rng.geometric(2 / 3, count), sizes - 1)[impression]

    seconds = (3600 * hour + np.sort(rng.integers(3600, size=count))).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "reader": "U" + pl.Series(readers + 1).cast(pl.String),
            "time": times(np.datetime64(_START, "ms") + seconds),
            "history": crowd.histories.gather(readers),
            "candidates": joined(labelled(news.table.to_series().gather(shown), clicked), sizes),
        }
    )


def _entity_vectors() -> NamedVectors:
    """Each subject is an entity, near the others of its topic."""
    rng = np.random.default_rng(0)
    topics = rng.normal(0, 0.05, (len(_TOPICS), 1, 100))
    table = (topics + rng.normal(0, 0.03, (len(_TOPICS), 3, 100))).reshape(-1, 100)
    return {f"Q{number}": number for number in range(len(table))}, table.astype(np.float32)
