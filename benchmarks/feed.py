"""The feed's rules on real headlines: ignored stories, short histories, time and download size."""

import argparse
import json
import tempfile
import timeit
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from fednews.client import Client
from fednews.client.feed.history import History
from fednews.server.service.state import State
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.simulations.article_files import read_article_file
from fednews.simulations.mind import read_split
from support import serving

ARTICLES, ARTICLES_A_DAY, READERS, IMPRESSIONS = 3000, 150, 40, 5000


def dated(articles, draws):
    now = datetime.now(UTC)
    chosen = draws.choice(len(articles), ARTICLES, replace=False)
    return [
        replace(articles[i], published=now - timedelta(days=place / ARTICLES_A_DAY))
        for place, i in enumerate(chosen)
    ]


def replaced(client, histories):
    """Return the least share of a feed that is gone after eight showings, in each of two ways."""
    least = {"same_list": 1.0, "each_new_feed": 1.0}
    for history in histories:
        for way in least:
            client.forget()
            client.record(history, history)
            first = client.recommend(10)
            for _ in range(8):
                client.record(first if way == "same_list" else client.recommend(10))
            least[way] = min(least[way], 1 - len(set(first) & set(client.recommend(10))) / 10)
    return least


def sports_after_one_click(client, catalogue):
    """Return how many readers got each number of sports stories in ten."""
    counts = Counter()
    for story in [each for each in catalogue if each.category == "sports"][:READERS]:
        client.forget()
        client.record([story], [story])
        counts[sum(each.category == "sports" for each in client.recommend(10))] += 1
    return dict(sorted(counts.items()))


def ranking_ms(client, catalogue, draws):
    """Return the median time to rank 2,000 articles, as the store grows."""

    def median():
        return round(1e3 * np.median(timeit.repeat(client.recommend, number=1, repeat=100)), 1)

    client.forget()
    times = {"no_history": median()}
    client.record(catalogue[:1], catalogue[:1])
    times["one_click"] = median()
    with client._store.writing() as db:
        history = History(db, 90)
        for _ in range(IMPRESSIONS):  # each with a click, and 2,000 articles stay unread
            shown = [catalogue[i] for i in draws.choice(1000, 10, replace=False)]
            history.record([a.id for a in shown], [shown[0].id], {shown[0].id: shown[0].title})
    return times | {f"{IMPRESSIONS}_impressions": median()}


def sizes(state, notice):
    def size(*names):
        return sum(state.file(name).stat().st_size for name in names if name)

    entries = pb.Manifest.FromString(state.file(notice.manifest).read_bytes()).entries
    model = pb.Model.FromString(state.file(notice.model).read_bytes())
    return {
        "first_feed": size(notice.first_feed),
        "bundles": size(notice.manifest, *(entry.name for entry in entries)),
        "model": size(notice.model, model.score_graph, model.update_graph),
        "details": size(*(entry.details for entry in entries)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path, help="a split of MIND")
    args = parser.parse_args()
    draws = np.random.default_rng(0)
    catalogue = dated(read_article_file(args.split / "news.tsv"), draws)
    log = read_split(args.split)
    listed = {article.id for article in catalogue}
    histories = [
        [id_ for i in row if (id_ := log.articles.ids[i]) in listed]
        for row in np.split(log.history.values, log.history.starts[1:])[:READERS]
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        client_path = folder / "reader.db"
        with (
            serving(folder / "state", catalogue) as address,
            Client.open(client_path, address) as client,
        ):
            client.sync()
            result = {"bytes": sizes(State.open(folder / "state"), client._connection.look())}
        with Client.open(client_path) as client:
            result["least_replaced"] = replaced(client, histories)
            result["sports_after_one_click"] = sports_after_one_click(client, catalogue)
            result["ranking_ms"] = ranking_ms(client, catalogue, draws)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
