"""What one-shot uploads cost: bytes, a device's CPU, and the CPU and rate of both aggregators.

The leader and the helper are real processes. Each upload comes over an HTTP connection of its own.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.client import Client, Policy
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.server.service.uploads.store import StoredTask, open_uploads
from fednews.shared.uploads.task import TRAINING, TRENDING
from fednews.shared.uploads.upload import make_upload
from fednews.shared.uploads.uploads_pb2 import SumShare
from fednews.simulations.generator import generate
from support import Deployment, start_helper, start_server, wait_until

CONNECTIONS = 64


def enrolled(state, count):
    """Put devices on the roster in one write, since enrolment is not what is timed."""
    identities = [Ed25519PrivateKey.from_private_bytes(os.urandom(32)) for _ in range(count)]
    rows = [[identity.public_key().public_bytes_raw()] for identity in identities]
    with state.database.writing() as db:
        db.executemany("INSERT INTO devices (identity) VALUES (?)", rows)
    return identities


async def post_all(url, messages):
    """Post with as little work as HTTP allows, because the sender shares the cores."""
    address, statuses = urlsplit(url), Counter()

    async def sender():
        while messages:
            body = messages.pop()
            reader, writer = await asyncio.open_connection(address.hostname, address.port)
            head = f"POST /v1/uploads HTTP/1.1\r\nhost: leader\r\ncontent-length: {len(body)}\r\n"
            writer.write(f"{head}connection: close\r\n\r\n".encode() + body)
            statuses[(await reader.read()).split()[1].decode()] += 1
            writer.close()

    await asyncio.gather(*(sender() for _ in range(CONNECTIONS)))
    return statuses


def cpu_seconds(processes):
    return np.array([sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes])


def aggregators(deployment, processes, kind, count):
    task, key = deployment.task(kind), deployment.notice().sealing_key.public_key
    zeros = np.zeros(task.mechanism.length, np.int64)
    identities = enrolled(deployment.state, count)
    messages = [make_upload(task, zeros, key, each).SerializeToString() for each in identities]
    size, start, before = len(messages[0]), time.monotonic(), cpu_seconds(processes)
    statuses = asyncio.run(post_all(deployment.url, messages))
    wait_until(lambda: not status(deployment.state)["uploads_waiting"], 600, "verification")
    seconds = time.monotonic() - start
    leader, helper = 1000 * (cpu_seconds(processes) - before) / count
    return {
        "bytes": size,
        "leader_ms": round(leader, 2),
        "helper_ms": round(helper, 2),
        "verified_per_second": round(count / seconds),
        "acknowledged": statuses["200"],
        "counted": counted(deployment.state, task),
    }


def counted(state, task):
    with open_uploads(state).reading() as db:
        return SumShare.FromString(StoredTask.find(db, task.id).share).uploads


def device_ms(deployment, folder):
    """The median CPU of `participate` on a device with a full history: training, then trending."""
    times = []
    for number, token in enumerate(issue_tokens(deployment.state, 9)):
        policy = Policy(helper=deployment.helper.key, compute_seconds=0.3)
        with Client.open(folder / f"{number}.db", deployment.url, token, policy) as client:
            client.sync()
            for _ in range(60):
                feed = client.recommend(32)
                client.record(feed, feed[:1])
            own = []
            for _ in range(2):
                start = time.process_time()
                assert client.participate()
                own.append(1000 * (time.process_time() - start))
            assert client.budget.rounds == client.budget.windows == 1
            times.append(own)
    return [round(statistics.median(each), 1) for each in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uploads", type=int, default=10_000)
    count = parser.parse_args().uploads
    with tempfile.TemporaryDirectory() as name, ExitStack() as cleanup:
        folder = Path(name)
        generate(folder / "log", 10)
        helper_process, helper = start_helper(folder / "helper")
        flags = ["--catalog", folder / "log/train/news.tsv", "--helper", helper.url]
        flags += ["--population", 10 * count, "--trending-window", "48h"]
        flags += ["--calls-per-second", 100_000]  # every device has the same address here
        leader = start_server(folder / "state", *flags, stderr=subprocess.DEVNULL)
        for process in (helper_process, leader):
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
        address = leader.stdout.readline().split()[-1]
        deployment = Deployment(State.open(folder / "state"), helper, address)
        result = {
            name: aggregators(deployment, [leader, helper_process], kind, count)
            for name, kind in [("training", TRAINING), ("trending", TRENDING)]
        }
        for each, milliseconds in zip(result.values(), device_ms(deployment, folder), strict=True):
            each["device_ms"] = milliseconds
    print(json.dumps(result))


if __name__ == "__main__":
    main()
