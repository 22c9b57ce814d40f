"""Real SDK devices for simulated readers: each has its own store, keys and connections."""

import random
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fednews.client import Article, Client
from fednews.simulations.log import Log

Impressions = list[tuple[list[str], list[str]]]  # the ids that were shown, and those clicked
FAVOURITE_CATEGORIES = 2
LISTS_BROWSED = 6
LIST_LENGTH = 12
UPLOADING_AT_ONCE = 12


def impressions_of(log: Log, readers: Sequence[int]) -> Iterator[Impressions]:
    """Yield what each reader was shown and clicked, oldest first, after their earlier history."""
    ids = np.array(log.articles.ids, object)
    history = np.split(log.history.values, log.history.starts[1:])
    shown = np.split(log.candidates.values, log.candidates.starts[1:])
    labels = np.split(log.labels, log.candidates.starts[1:])
    order = np.lexsort([log.impression_ids, log.time, log.reader])
    by_reader = np.split(order, np.bincount(log.reader, minlength=log.readers).cumsum()[:-1])
    for reader in readers:
        own = by_reader[reader]
        earlier = ids[history[own[0]]].tolist() if len(own) else []
        later = [(ids[shown[i]].tolist(), ids[shown[i][labels[i]]].tolist()) for i in own]
        yield [(earlier, earlier), *later]


class Crowd:
    """One SDK device for each token, stored in `folder`. `options` go to `Client.open`."""

    def __init__(self, folder: Path, tokens: Sequence[str], server: str, **options: Any) -> None:
        self.clients = [
            Client.open(folder / f"device-{i}.db", server, token, **options)
            for i, token in enumerate(tokens)
        ]

    def read(self, log: Log, readers: Sequence[int]) -> None:
        """Sync each device, and record on it the impressions of its reader in `readers`."""

        def fill(client: Client, impressions: Impressions) -> None:
            client.sync()
            for shown, clicked in impressions:
                client.record(shown, clicked)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, self.clients, impressions_of(log, readers)))

    def browse(self, articles: Sequence[Article]) -> None:
        """Sync each device, and invent its history: random lists, with clicks on two categories."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Client.sync, self.clients))
        draws = random.Random(0)
        categories = sorted({article.category for article in articles})
        for client in self.clients:
            favourites = draws.choices(categories, k=FAVOURITE_CATEGORIES)
            for _ in range(LISTS_BROWSED):
                shown = draws.sample(articles, min(LIST_LENGTH, len(articles)))
                client.record(shown, [each for each in shown if each.category in favourites])

    def upload(self, story: Article | None = None) -> None:
        """Have every device upload once, after its reader has followed a link to `story`, if any.

        They go a few at a time. On timers of their own, they would overrun on a busy machine.
        """

        def visit(client: Client) -> None:
            if story:
                client.record([story], [story])
            client.participate()

        with ThreadPoolExecutor(UPLOADING_AT_ONCE) as pool:
            list(pool.map(visit, self.clients))

    def participate(self, wait: float = 60.0, spread: float = 0.0) -> Counter[str]:
        """Have every device ask once, within `spread` seconds, and count what came of it."""
        outcomes: list[str] = []

        def ask(client: Client) -> None:
            outcome = client.participate(wait)
            outcomes.append(outcome.reason or outcome.status)

        timers = [threading.Timer(random.uniform(0, spread), ask, [each]) for each in self.clients]
        for timer in timers:
            timer.start()
        for timer in timers:
            timer.join()
        return Counter(outcomes)

    def close(self) -> None:
        """Close every device's store and connection."""
        for client in self.clients:
            client.close()
