"""How fresh an untrained server's feeds are, and whether they still follow readers' tastes.

Give a split of MIND. Its headlines get dates at random, so age says nothing about content. Each SDK
device holds a real reader's history, and asks for a top ten with the default settings.
"""

import argparse
import json
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from fednews.client import Client
from fednews.server.recommending.recommender import Recommender
from fednews.server.service.articles import as_columns
from fednews.server.service.state import State
from fednews.shared.gateway.bundle import Article
from fednews.simulations.mind import read_split
from support import serving

TOP = 10
HISTORY = 50  # the latest clicks, which are all that the model reads


def sample(log, readers, articles, per_day, seed):
    """Return some readers' histories, and a catalogue that has all those articles, newest first."""
    draws = np.random.default_rng(seed)
    rows = np.split(log.history.values, log.history.starts[1:])
    by_reader = {reader: row for reader, row in zip(log.reader, rows, strict=True) if len(row)}
    chosen = draws.permutation(sorted(by_reader))[:readers]
    histories = [by_reader[reader][-HISTORY:] for reader in chosen]
    read = np.unique(np.concatenate(histories))
    if len(read) > articles:
        raise ValueError(f"{readers} readers have read more than {articles} articles")
    unread = draws.permutation(np.setdiff1d(np.arange(len(log.articles)), read))
    places = draws.permutation(np.concatenate([read, unread])[:articles])

    ids, categories, titles = log.articles.ids, log.articles.categories, log.articles.titles
    now = datetime.now(UTC)
    gap = timedelta(days=1) / per_day
    catalogue = [
        Article(ids[place], titles[place], categories[place], "", now - (rank + 0.5) * gap)
        for rank, place in enumerate(places)
    ]
    return [[ids[place] for place in history] for history in histories], catalogue


def feeds_of(folder, address, histories):
    """Return the ids in each reader's top ten, from a new device that has only their history."""
    folder.mkdir()
    feeds = []
    for number, history in enumerate(histories):
        with Client.open(folder / f"{number}.db", address) as client:
            client.sync()
            client.record(shown=history, clicked=history)
            feeds.append([article.id for article in client.recommend(TOP)])
    return feeds


def content_of(catalogue, state):
    """Return each article's content vector, by its id."""
    news = Recommender.load(state.model(0), "cpu").news
    encoded = news.encode(as_columns(catalogue))
    return dict(zip(encoded.ids, news.vectors(encoded)[:, 1:].numpy(), strict=True))


def describe(feeds, histories, catalogue, content):
    """Return how new the feeds are, and how near to their readers' histories."""
    by_id = {article.id: article for article in catalogue}
    now = datetime.now(UTC)
    hours, is_favourite, similarities = [], [], []
    for feed, history in zip(feeds, histories, strict=True):
        counts = Counter(by_id[id_].category for id_ in history)
        [(favourite, _)] = counts.most_common(1)
        taste = np.mean([content[id_] for id_ in history], axis=0)
        for id_ in feed:
            hours.append((now - by_id[id_].published) / timedelta(hours=1))
            is_favourite.append(by_id[id_].category == favourite)
            similarities.append(content[id_] @ taste)
    hours = np.array(hours)
    figures = {
        "last 24 hours": hours < 24,
        "last 48 hours": hours < 48,
        "over a week old": hours > 7 * 24,
        "in the reader's most read category": is_favourite,
        "similarity to the history": similarities,
    }
    return {name: round(float(np.mean(values)), 3) for name, values in figures.items()}


def measure(split, folder, readers=100, articles=3000, per_day=150, seed=0, **options):
    """Describe the default server's feeds, those of one that ignores age, and the newest ten."""
    histories, catalogue = sample(read_split(split), readers, articles, per_day, seed)
    feeds = {}
    for name, model in [("default", {}), ("without ages", {"model": "attentive"})]:
        with serving(folder / "state", catalogue, **model, **options) as address:
            feeds[name] = feeds_of(folder / name, address, histories)
    feeds["newest ten"] = [[article.id for article in catalogue[:TOP]]] * len(histories)
    content = content_of(catalogue, State.open(folder / "state"))
    return {name: describe(each, histories, catalogue, content) for name, each in feeds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("--readers", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(
            json.dumps(measure(args.split, Path(scratch), args.readers, seed=args.seed), indent=2)
        )
