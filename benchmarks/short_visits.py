"""SDK devices that each stay for seconds and upload, against the simulation of the same readers.

Every device has a store of its own, with the whole catalogue in it. So the catalogue is cut to the
articles that the training readers met most, for the server and the simulation alike.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from fednews.client import Client, Policy
from fednews.server.service.roster import issue_tokens
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.crowd import impressions_of
from fednews.simulations.mind import read_split
from support import Deployment, start_helper, start_server, wait_until

ARTICLES = 3000
PROCESSES, AT_ONCE = 2, 24  # devices in each process, so never 50 in all
# The SDK stamps each impression with the present time, so devices cannot have the log's ages.
MODEL = "attentive"


def sample(data, folder, devices):
    """Write a data folder with some of the training readers, and the articles they met most."""
    rows = [line.split("\t") for line in (data / "train/behaviors.tsv").read_text().splitlines()]
    readers = set(sorted({row[1] for row in rows})[:devices])
    rows = [row for row in rows if row[1] in readers]
    met = Counter(word.partition("-")[0] for row in rows for word in f"{row[3]} {row[4]}".split())
    kept = {article for article, _ in met.most_common(ARTICLES)}
    lines = []
    for *start, history, shown in rows:
        words = [
            [w for w in part.split() if w.partition("-")[0] in kept] for part in (history, shown)
        ]
        if words[1]:
            lines.append("\t".join([*start, *map(" ".join, words)]) + "\n")
    (folder / "train").mkdir()
    (folder / "train/behaviors.tsv").write_text("".join(lines))
    news = (data / "train/news.tsv").read_text().splitlines(keepends=True)
    (folder / "train/news.tsv").write_text("".join(n for n in news if n.split("\t")[0] in kept))
    shutil.copytree(data / "dev", folder / "dev")


@dataclass
class Part:
    """The devices of one process."""

    folder: Path
    url: str
    policy: Policy
    tokens: dict  # by reader

    def open(self, reader):
        store = self.folder / "devices" / f"{reader}.db"
        return Client.open(store, self.url, self.tokens[reader], self.policy, timeout=60)

    def each(self, visit, *arguments):
        # While this one is open, the others in the process share its copy of the public files.
        with self.open(min(self.tokens)) as resident, ThreadPoolExecutor(AT_ONCE) as pool:
            resident.sync()
            return list(pool.map(visit, self.tokens, *arguments))

    def read(self):
        def visit(reader, impressions):
            with self.open(reader) as client:
                client.sync()
                for shown, clicked in impressions:
                    client.record(shown, clicked)

        self.each(visit, impressions_of(read_split(self.folder / "train"), list(self.tokens)))

    def upload(self):
        def visit(reader):
            start = time.monotonic()
            with self.open(reader) as client:
                outcome = client.participate()
            return outcome.reason or outcome.status, time.monotonic() - start

        return self.each(visit)


def deploy(folder, rounds, seconds, cleanup):
    devices = read_split(folder / "train").readers
    helper_process, helper = start_helper(folder / "helper")
    flags = ["--catalog", folder / "train/news.tsv", "--helper", helper.url]
    flags += ["--population", devices, "--model", MODEL]
    flags += ["--rounds", rounds, "--horizon", f"{rounds * seconds}s", "--trending-share", 0]
    flags += ["--calls-per-second", 100_000]  # every device has the same address here
    leader = start_server(folder / "state", *flags, stderr=subprocess.DEVNULL)
    for process in (helper_process, leader):
        cleanup.enter_context(process)
        cleanup.callback(process.terminate)
    address, state = leader.stdout.readline().split()[-1], State.open(folder / "state")
    deployment, tokens = Deployment(state, helper, address), issue_tokens(state, devices)
    own = [dict(list(enumerate(tokens))[first::PROCESSES]) for first in range(PROCESSES)]
    parts = [Part(folder, deployment.url, Policy(helper=helper.key), each) for each in own]
    pool = cleanup.enter_context(ProcessPoolExecutor(PROCESSES, get_context("spawn")))
    list(pool.map(Part.read, parts))
    task, stays = deployment.task(), []
    for number in range(1, rounds + 1):
        wait_until(lambda last=task: time.time() > last.closes, seconds + 9, "the last task's end")
        task = deployment.task(other_than=task)
        visits = [visit for part in pool.map(Part.upload, parts) for visit in part]
        stays += [stay for _, stay in visits]
        wait_until(lambda n=number: status(state)["rounds_closed"] == n, seconds, "the round's end")
        spare = f"{task.closes - time.time():.0f} s to spare"
        print(number, dict(Counter(outcome for outcome, _ in visits)), spare, file=sys.stderr)
    return {
        "devices": devices,
        "median_stay_s": round(float(np.median(stays)), 1),
        "longest_stay_s": round(max(stays), 1),
        "rounds": status(state)["rounds"],
    }


def main():
    # Here, so that the devices' processes do not import torch.
    from fednews.simulations import Config, evaluate, simulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--devices", type=int, default=5126)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--round-seconds", type=int, default=170)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sample(args.data, folder, args.devices)
        with ExitStack() as cleanup:
            result = deploy(folder, args.rounds, args.round_seconds, cleanup)
        options = {"aggregation": "helper", "rounds": args.rounds, "trending_share": 0}
        options |= {"model": MODEL, "vector_step": ServiceSettings().vector_step}
        seeds = [
            simulate(folder, folder / f"run-{seed}", Config(seed=seed, **options))["metrics"]["auc"]
            for seed in range(5)
        ]
        state = State.open(folder / "state")
        for label, version in [("floor", 0), ("deployed", status(state)["version"])]:
            result[label] = round(100 * evaluate(state.model(version), folder / "dev")["auc"], 2)
        result["simulated"] = round(100 * np.mean(seeds), 2)
        result["seeds"] = [round(100 * auc, 2) for auc in seeds]
    print(json.dumps(result))


if __name__ == "__main__":
    main()
