"""The gateway with ever more enrolled devices, and the SDK for a light and a heavy reader.

Fifty devices are real, and share this machine with the server. The rest are rows of its roster.
"""

import argparse
import json
import os
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fednews.client import Client
from fednews.client.feed.history import History
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.protocol.rounds import COUNTERS
from fednews.simulations.generator import generate
from support import start_server

DEVICES, ARTICLES = 50, 50_000


def milliseconds(work, repeats=20):
    return round(1e3 * float(np.median(timeit.repeat(work, number=1, repeat=repeats))), 1)


def on_the_device(client, impressions):
    """The last impression has 1,000 candidates."""
    draws, feed = np.random.default_rng(0), client.recommend(1000)
    for _ in range(impressions - 1):
        shown = [feed[i] for i in draws.choice(len(feed), 30, replace=False)]
        client.record(shown, shown[:2])
    client.record(feed, feed[:2])
    edition = client._current()

    def update():
        with client._store.reading() as db:
            examples = edition.examples(History(db, 90), {})
        edition.model.update(edition.catalogue, {}, examples, len(edition.model.weights) + COUNTERS)

    return {
        "recommend_ms": milliseconds(client.recommend),
        "update_ms": milliseconds(update),
        "record_ms": milliseconds(lambda: client.record(draws.permutation(feed[:30]))),
    }


def on_the_server(state, clients, enrolled):
    start, tokens = time.perf_counter(), issue_tokens(state, enrolled)
    result = {"tokens_s": round(time.perf_counter() - start, 1)}
    with state.database.writing() as db:
        keys = sorted([os.urandom(32)] for _ in range(enrolled - DEVICES))
        db.executemany("INSERT INTO devices (identity) VALUES (?)", keys)
    for client, token in zip(clients, tokens, strict=False):
        client._token = token
        client.sync()
    result["notice_ms"] = milliseconds(clients[0]._connection.look, 200)
    result["status_ms"] = milliseconds(lambda: status(state), 3)
    with ThreadPoolExecutor(DEVICES) as pool:
        start, outcomes = time.perf_counter(), list(pool.map(Client.participate, clients))
    if not all(outcomes):
        raise SystemExit(f"not every device contributed: {set(outcomes)}")
    return result | {"cohort_s": round(time.perf_counter() - start, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("enrolled", type=int, nargs="*", default=[500, 50_000, 1_000_000])
    with tempfile.TemporaryDirectory() as name:
        generate(data := Path(name, "data"), 100, articles=ARTICLES)
        for enrolled in parser.parse_args().enrolled:
            folder, start = Path(name, str(enrolled)), time.perf_counter()
            flags = ["--catalog", data / "dev/news.tsv", "--population", enrolled]
            flags += ["--max-cohort", DEVICES, "--calls-per-second", 10_000]
            with start_server(folder / "state", *flags) as server:
                try:
                    address = server.stdout.readline().split()[-1]
                    result = {"start_s": round(time.perf_counter() - start, 1)}
                    clients = [Client.open(folder / f"{i}.db", address) for i in range(DEVICES)]
                    result |= on_the_server(State.open(folder / "state"), clients, enrolled)
                finally:
                    server.terminate()
            print(enrolled, "enrolled", json.dumps(result), flush=True)
        for client, impressions in zip(clients, (20, 5000), strict=False):
            print(impressions, "impressions", json.dumps(on_the_device(client, impressions)))


if __name__ == "__main__":
    main()
