"""SDK devices over real gRPC and TLS, against the simulation of the same readers.

Every device has a store of its own, so 2,000 on MIND's catalogue need 20 GB of disk.
"""

import argparse
import json
import random
import resource
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from fednews.client import Client, Policy
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.cluster.credentials import create
from fednews.simulations.config import Config
from fednews.simulations.crowd import Crowd
from fednews.simulations.evaluation import evaluate
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from local_flower import wait_until
from local_gateway import drop_out, metered, start_server

DROPOUT_RATE = 0.15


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


def deploy(folder, devices, cleanup):
    create(folder / "keys", 0, "127.0.0.1", 1, 2)
    keys = folder / "keys" / "server"
    flags = ["--catalog", folder / "train" / "news.tsv", "--population", devices]
    flags += ["--certificate", keys / "server.pem", "--key", keys / "server.key"]
    # All devices share one address and two cores here, so they are given more calls and more time.
    flags += ["--calls-per-second", 100_000, "--stage-timeout", 300, "--gather-seconds", 600]
    server = cleanup.enter_context(start_server(folder / "state", *flags, "--horizon", "8s"))
    cleanup.callback(server.terminate)
    address, state = server.stdout.readline().split()[-1], State.open(folder / "state")
    first, *tokens = issue_tokens(state, devices)
    options = {"policy": Policy(compute_seconds=3), "authority": keys / "authority.pem"}
    crowd = Crowd(folder / "crowd", tokens, address, timeout=120, **options)
    cleanup.enter_context(closing(crowd))
    relay = cleanup.enter_context(metered(address))
    watched = Client.open(folder / "watched.db", relay.address, first, timeout=120, **options)
    crowd.clients.insert(0, watched)
    crowd.read(read_split(folder / "train"), range(devices))
    result = {"first_sync_bytes": sum(relay.sizes), "round_bytes": [], "server_cpu_seconds": []}
    process = psutil.Process(server.pid)
    for number in range(1, Config().rounds + 1):
        for client in crowd.clients[1:]:
            message = random.choice(["public keys", "sealed shares", "masked vector"])
            drop_out(client, message if random.random() < DROPOUT_RATE else None)
        relay.sizes.clear()
        start, cpu = time.monotonic(), sum(process.cpu_times()[:2])
        outcomes = crowd.participate(wait=600, spread=devices / 40)
        wait_until(lambda n=number: status(state)["rounds_closed"] == n, 120, "the round's end")
        time.sleep(2)
        result["round_bytes"].append(sum(relay.sizes))
        result["server_cpu_seconds"].append(round(sum(process.cpu_times()[:2]) - cpu, 1))
        print(number, dict(outcomes), f"{time.monotonic() - start:.0f} s", file=sys.stderr)
    server.terminate()
    server.wait()
    result["server_peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    return result | {"epsilon_spent": watched.budget.spent, "rounds": status(state)["rounds"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--devices", type=int, default=2000)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sample(args.data, folder, args.devices)
        with ExitStack() as cleanup:
            result = deploy(folder, args.devices, cleanup)
        for seed in range(5):
            simulate(folder, folder / f"run-{seed}", Config(seed=seed, dropout_rate=DROPOUT_RATE))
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
