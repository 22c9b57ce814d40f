"""The SDK's footprint in an environment of its own, and its traffic, on a catalogue of 50,000."""

import argparse
import json
import subprocess
import tempfile
import time
import venv
from pathlib import Path

from fednews.client import Client
from fednews.server.service import articles
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.simulations.article_files import read_article_file
from support import metered, serving, wait_until

ARTICLES, NEW_A_DAY, SYNCS_A_DAY = 50_000, 960, 96
ON_THE_DEVICE = """
import json, re, sys, time, timeit
start = time.perf_counter()
from fednews.client import Client
imported = time.perf_counter() - start
with Client.open(*sys.argv[1:]) as client:
    start = time.perf_counter()
    client.sync()
    synced = time.perf_counter() - start
    for _ in range(100):
        feed = client.recommend(30)
        client.record(feed, feed[:2])
    assert "no cohort" in client.participate(0.1).reason  # it has computed its vector by then
    times = sorted(timeit.repeat(lambda: client.recommend(10), number=1, repeat=200))
    record = min(timeit.repeat(lambda: client.record(feed, feed[:1]), number=1, repeat=20))
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(json.dumps({"import_s": imported, "first_sync_s": synced, "rank_2000_ms": 1e3 * times[100],
    "rank_2000_p95_ms": 1e3 * times[190], "record_ms": 1e3 * record, "peak_mb": peak}))
"""


def footprint(folder, address):
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv/bin/python"

    def size():
        return sum(path.lstat().st_size for path in (folder / "venv").rglob("*"))

    empty = size()
    subprocess.run(
        [python, "-m", "pip", "-q", "install", Path(__file__).parents[1] / "client"], check=True
    )
    runs = [
        json.loads(
            subprocess.check_output(
                [python, "-c", ON_THE_DEVICE, folder / f"{i}.db", address, token]
            )
        )
        for i, token in enumerate(issue_tokens(State.open(folder / "state"), 3))
    ]
    medians = {name: round(sorted(run[name] for run in runs)[1], 2) for name in runs[0]}
    return {"installed_mb": round((size() - empty) / 1e6), **medians}


def traffic(folder, address, everything):
    """A day has an addition before each sync, and one retirement of the oldest articles."""
    state = State.open(folder / "state")
    with metered(address) as relay, Client.open(folder / "metered.db", relay.address) as client:
        client.sync()
        first, edition = sum(relay.sizes), client._published
        manifest = pb.Manifest.FromString(state.file(edition.names[0]).read_bytes())
        bundles = [pb.Bundle.FromString(state.file(e.name).read_bytes()) for e in manifest.entries]
        relay.sizes.clear()
        articles.retire(state, [article.id for article in everything[:NEW_A_DAY]])
        with Client.open(folder / "scout.db", address) as scout:
            for start in range(ARTICLES, ARTICLES + NEW_A_DAY, step := NEW_A_DAY // SYNCS_A_DAY):
                articles.add(state, new := everything[start : start + step])
                wait_until(
                    lambda new=new: scout.sync() or scout.recommend(1, among=new), 60, "news"
                )
                client.sync()
    return {
        "first_sync_bytes": first,
        "of_which_vectors": sum(len(bundle.vectors) for bundle in bundles),
        "of_which_headlines": sum(len(bundle.headlines) for bundle in bundles),
        "bytes_a_day": sum(relay.sizes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path, help="a file of at least 50,960 articles")
    parser.add_argument("--vector-step", type=float)
    args = parser.parse_args()
    everything = read_article_file(args.catalogue)
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.monotonic()
        with serving(
            folder / "state", everything[:ARTICLES], vector_step=args.vector_step
        ) as address:
            result = {"server_start_s": round(time.monotonic() - start)} | footprint(
                folder, address
            )
            print(json.dumps(result | traffic(folder, address, everything)))


if __name__ == "__main__":
    main()
