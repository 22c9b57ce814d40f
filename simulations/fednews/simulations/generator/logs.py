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
from fednews.simulations.generator.headlines import KICKERS, Newsroom
from fednews.simulations.generator.mind_writer import append, joined, labelled, times, write_vectors
from fednews.simulations.generator.tones import TONES
from fednews.simulations.generator.topics import CATEGORIES, SUBJECTS_PER_TOPIC, TOPICS

MAX_READERS = 5_000_000
MAX_DAYS = 365
TRAIN_HOURS = 5 * 24
LIVE = 400  # articles that can be shown in one hour
_START = datetime(2024, 3, 4)
# Each topic's category, and that category's companion, as places in CATEGORIES.
_NAMES = list(CATEGORIES)
_CATEGORY = np.array([_NAMES.index(topic.category) for topic in TOPICS])
_COMPANION = np.array([_NAMES.index(CATEGORIES[topic.category].companion) for topic in TOPICS])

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
    article_count = int(np.clip(articles or readers, 3000, 100_000))
    news = _News.invent(article_count, hours_in_all, rng)
    everyone = readers + readers // 4  # the last of them come only in dev
    audience = _Audience.invent(everyone, news, rng)
    train = np.repeat(np.arange(readers), rng.geometric(1 / 3, readers))
    # Half of one day's dev readers are new. Each further week brings one more visit, on average.
    returning = max(1, readers // 4) * dev_days
    dev_readers = np.arange(max(0, readers - returning), everyone)
    mean_visits = 1.5 + (dev_days - 1) / 7
    dev = np.repeat(dev_readers, rng.geometric(1 / mean_visits, len(dev_readers)))
    splits = {
        "train": (train, range(TRAIN_HOURS)),
        "dev": (dev, range(TRAIN_HOURS, hours_in_all)),
    }
    with atomic_folder(folder) as draft:
        for name, (visitors, hours) in splits.items():
            _write_news(news, draft / name, until=hours.stop)
            visits = np.array_split(rng.permutation(visitors), len(hours))
            written = 0
            for hour, present in progress(list(zip(hours, visits, strict=True)), f"Writing {name}"):
                rows = _impressions(news, audience, readers=present, hour=hour, rng=rng)
                append(rows.with_row_index(offset=written + 1), draft / name / "behaviors.tsv")
                written += len(rows)


def demo_data(readers: int) -> Path:
    """Return a generated data folder, which is kept in the cache."""
    folder = cache_folder() / f"generated-2-{readers}"
    if not folder.exists():
        generate(folder, readers)
    return folder


@dataclass(frozen=True)
class _News:
    """Invented articles, with what decides how often each is shown and clicked."""

    table: pl.DataFrame  # the rows of news.tsv
    topic: Integers
    appeal: NDArray[np.float64]  # to every reader
    published: NDArray[np.float64]  # hours from the start
    lifetime: NDArray[np.float64]  # hours from then until it is shown most
    archive: int  # this many, the first, are older than the log and fill the histories

    @classmethod
    def invent(cls, count: int, hours: int, rng: np.random.Generator) -> "_News":
        """Draw `count` articles for a log that lasts `hours`."""
        archive = count // 3
        topic = np.arange(count) % len(TOPICS)
        tone = rng.integers(len(TONES), size=count)
        # The first column only seeds the wording, which so takes no other draw from the log's.
        choices = rng.integers([len(KICKERS), SUBJECTS_PER_TOPIC], size=(count, 2))
        newsroom = Newsroom(seed=int(choices[:, 0].sum()))
        rows = []
        for i, subject in enumerate(choices[:, 1]):
            story = newsroom.write(topic[i], subject, tone[i])
            entity = {
                "WikidataId": f"Q{SUBJECTS_PER_TOPIC * topic[i] + subject}",
                "SurfaceForms": [story.phrase],
                "OccurrenceOffsets": [story.title.index(story.phrase)],
            }
            about = TOPICS[topic[i]]
            texts = (about.category, about.name, story.title, story.summary)
            rows.append((f"N{i + 1}", *texts, "", json.dumps([entity]), "[]"))
        published = rng.uniform(-36, hours, count)
        published[:archive] = -1000
        appeal = np.array([each.appeal for each in TONES])[tone] + rng.normal(0, 0.5, count)
        lifetime = rng.lognormal(1.5, 0.5, count)
        return cls(
            table=pl.DataFrame(rows, orient="row"),
            topic=topic,
            appeal=appeal,
            published=published,
            lifetime=lifetime,
            archive=archive,
        )

    @property
    def ids(self) -> pl.Series:
        """The articles' ids, which are the first column."""
        return self.table.to_series(0)

    def prominence(self, hour: int) -> NDArray[np.float64]:
        """Return the logarithm of each article's chance of being shown. It rises, then fades."""
        age = (hour - self.published) / self.lifetime
        return np.where(age > 0, np.log(age.clip(min=1e-9)) - age, -np.inf)


@dataclass(frozen=True)
class _Audience:
    """Invented readers: their tastes, and what they read before the log began."""

    favourites: Integers  # [readers, 2] topics
    histories: pl.Series

    @classmethod
    def invent(cls, count: int, news: _News, rng: np.random.Generator) -> "_Audience":
        """Draw `count` readers, whose histories are mostly of their two favourite topics."""
        topics = len(TOPICS)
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
            texts.append(joined(news.ids.gather(read), lengths[part]))
        return cls(favourites, pl.concat(texts))


def _write_news(news: _News, folder: Path, until: int) -> None:
    """Make a split's folder, with the articles that were published before the hour `until`."""
    folder.mkdir()
    append(news.table.filter(news.published < until), folder / "news.tsv")
    write_vectors(_entity_vectors(), folder)


def _impressions(
    news: _News, audience: _Audience, readers: Integers, hour: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Return rows of behaviors.tsv, less their ids: one in this hour for each of `readers`."""
    count = len(readers)
    prominence = news.prominence(hour)
    shown, sizes = _draw_candidates(prominence, count, rng)
    favourites = audience.favourites[np.repeat(readers, sizes)]
    topic = news.topic[shown, None]
    likes_topic = (favourites == topic).any(1)
    likes_category = (_CATEGORY[favourites] == _CATEGORY[topic]).any(1)
    likes_companion = (_COMPANION[favourites] == _CATEGORY[topic]).any(1)
    utility = news.appeal[shown] + 0.2 * prominence[shown] + rng.gumbel(size=len(shown))
    utility += np.where(likes_topic, 1.2, 0) + np.where(likes_category, 0.5, 0)
    utility += np.where(likes_companion, 1.2, 0)
    clicked = _draw_clicks(utility, sizes, rng)

    seconds = (3600 * hour + np.sort(rng.integers(3600, size=count))).astype("timedelta64[s]")
    return pl.DataFrame(
        {
            "reader": "U" + pl.Series(readers + 1).cast(pl.String),
            "time": times(np.datetime64(_START, "ms") + seconds),
            "history": audience.histories.gather(readers),
            "candidates": joined(labelled(news.ids.gather(shown), clicked), sizes),
        }
    )


def _draw_candidates(
    prominence: NDArray[np.float64], count: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Return the articles of `count` impressions, end to end, and how many each has."""
    live = np.argsort(-prominence)[:LIVE]
    live = live[prominence[live] > -np.inf]
    sizes = rng.lognormal(3.2, 0.92, count).clip(2, min(300, len(live))).astype(np.int64)
    # Adding Gumbel noise and sorting draws without replacement.
    drawn = live[np.argsort(-prominence[live] - rng.gumbel(size=(count, len(live))))]
    shown = drawn[np.arange(len(live)) < sizes[:, None]]
    impression = np.repeat(np.arange(count), sizes)
    shuffled = np.lexsort([rng.random(len(shown)), impression])
    return shown[shuffled], sizes


def _draw_clicks(
    utility: NDArray[np.float64], sizes: Integers, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Mark each impression's few candidates of highest utility: at least one, and never all."""
    impression = np.repeat(np.arange(len(sizes)), sizes)
    starts = sizes.cumsum() - sizes
    rank = np.lexsort([-utility, impression]).argsort() - starts[impression]
    clicks = np.minimum(rng.geometric(2 / 3, len(sizes)), sizes - 1)
    clicked: NDArray[np.bool_] = rank < clicks[impression]
    return clicked


def _entity_vectors() -> NamedVectors:
    """Return an entity's vector for each subject, near the others of its topic."""
    rng = np.random.default_rng(0)
    topics = rng.normal(0, 0.05, (len(TOPICS), 1, 100))
    subjects = topics + rng.normal(0, 0.03, (len(TOPICS), SUBJECTS_PER_TOPIC, 100))
    table = subjects.reshape(-1, 100)
    return {f"Q{number}": number for number in range(len(table))}, table.astype(np.float32)
