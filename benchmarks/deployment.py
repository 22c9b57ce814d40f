"""SDK devices over real gRPC and TLS, against the simulation of the same readers.

Every device has a store of its own, so 2,000 on MIND's catalogue need 20 GB of disk.
"""

import argparse
import json
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import grpc
import numpy as np
import psutil

from fednews.client import Policy
from fednews.server.service.roster import issue_tokens
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.cluster.credentials import create
from fednews.simulations.config import Config
from fednews.simulations.crowd import Crowd
from fednews.simulations.mind import read_split
from support import drop_out, metered, start_server, wait_until

ROUNDS = 8
DROPOUT_RATE = 0.15
# The SDK stamps each impression with the present time, so devices cannot have the log's ages.
MODEL = "attentive"
PART = 125


def sample(data, folder, devices):
    """Write a data folder with some of the training readers, and a split with all the others."""
    lines = (data / "train" / "behaviors.tsv").read_text().splitlines(keepends=True)
    chosen = set(random.Random(0).sample(sorted({line.split("\t")[1] for line in lines}), devices))
    for name in ("train", "others"):
        (folder / name).mkdir(parents=True)
        shutil.copy(data / "train" / "news.tsv", folder / name)
        own = (line for line in lines if (line.split("\t")[1] in chosen) == (name == "train"))
        (folder / name / "behaviors.tsv").write_text("".join(own))
    shutil.copytree(data / "dev", folder / "dev")


@dataclass
class Part:
    """Some devices, for one process: thousands of threads would starve each other in one."""

    folder: Path
    address: str
    tokens: list
    first_reader: int

    def crowd(self):
        options = {"policy": Policy(compute_seconds=5), "timeout": 120}
        options["authority"] = self.folder / "keys" / "server" / "authority.pem"
        return Crowd(
            self.folder / f"crowd-{self.first_reader}", self.tokens, self.address, **options
        )

    def read(self):
        readers = range(self.first_reader, self.first_reader + len(self.tokens))
        self.crowd().read(read_split(self.folder / "train"), readers)

    def participate(self):
        # A thread that waits in grpc wakes ten times a second, and 2,000 of them fill two cores.
        grpc._common.MAXIMUM_WAIT_TIMEOUT = 30
        crowd = self.crowd()
        for client in crowd.clients:
            # The first reader's traffic is measured, so it stays.
            if self.first_reader and random.random() < DROPOUT_RATE:
                drop_out(client, random.choice(["public keys", "sealed shares", "masked vector"]))
        return crowd.participate(wait=600, spread=30)


def deploy(folder, devices, cleanup):
    create(folder / "keys", 0, "127.0.0.1", 1, 2)
    keys = folder / "keys" / "server"
    flags = ["--catalog", folder / "train" / "news.tsv", "--population", devices]
    flags += ["--rounds", ROUNDS, "--trending-share", 0, "--model", MODEL]
    flags += ["--certificate", keys / "server.pem", "--key", keys / "server.key"]
    # All devices share one address and two cores here, so they are given more calls and more time.
    flags += ["--calls-per-second", 100_000, "--stage-timeout", 300, "--gather-seconds", 200]
    server = cleanup.enter_context(start_server(folder / "state", *flags, "--horizon", "8s"))
    cleanup.callback(server.terminate)
    address, state = server.stdout.readline().split()[-1], State.open(folder / "state")
    first, *tokens = issue_tokens(state, devices)
    relay = cleanup.enter_context(metered(address))
    watched = Part(folder, relay.address, [first], 0)
    parts = [watched] + [
        Part(folder, address, tokens[start : start + PART], start + 1)
        for start in range(0, len(tokens), PART)
    ]
    pool = cleanup.enter_context(ProcessPoolExecutor(len(parts), get_context("spawn")))
    list(pool.map(Part.read, parts))
    result = {"first_sync_bytes": sum(relay.sizes), "round_bytes": [], "server_cpu_seconds": []}
    [scout] = replace(watched, address=address).crowd().clients
    process = psutil.Process(server.pid)
    for number in range(1, ROUNDS + 1):
        wait_until(lambda: scout._connection.look().HasField("offer"), 120, "the next round")
        relay.sizes.clear()
        start, cpu = time.monotonic(), sum(process.cpu_times()[:2])
        outcomes = sum(pool.map(Part.participate, parts), Counter())
        wait_until(lambda n=number: status(state)["rounds_closed"] == n, 120, "the round's end")
        result["round_bytes"].append(sum(relay.sizes))
        result["server_cpu_seconds"].append(round(sum(process.cpu_times()[:2]) - cpu, 1))
        print(number, dict(outcomes), f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    result["server_peak_mb"] = int(peak[1]) // 1000
    return result | {
        "epsilon_spent": watched.crowd().clients[0].budget.spent,
        "rounds": status(state)["rounds"],
    }


def main():
    # Here, so that the devices' processes do not import torch.
    from fednews.simulations.evaluation import evaluate
    from fednews.simulations.simulation import simulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--devices", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sample(args.data, folder, args.devices)
        with ExitStack() as cleanup:
            result = deploy(folder, args.devices, cleanup)
        for seed in range(5):
            simulate(
                folder,
                folder / f"run-{seed}",
                Config(
                    seed=seed,
                    model=MODEL,
                    rounds=ROUNDS,
                    trending_share=0,
                    dropout_rate=DROPOUT_RATE,
                    vector_step=ServiceSettings().vector_step,
                ),
            )
        state = State.open(folder / "state")
        runs = [state.model(0), state.model(status(state)["version"]), *folder.glob("run-*")]
        for split in ("dev", "others"):
            floor, deployed, *seeds = (
                round(100 * evaluate(run, folder / split)["auc"], 2) for run in runs
            )
            result[split] = {"floor": floor, "deployed": deployed, "simulated": np.mean(seeds)}
            result[split]["seeds"] = seeds
    print(json.dumps(result))


if __name__ == "__main__":
    main()
