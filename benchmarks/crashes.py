"""Kill devices and their server at random moments, and check every store after each kill.

A device notes a click after `record` has returned, and a round before its keys leave. The notes are
plain appends to another file, which a killed process cannot take back.
"""

import argparse
import json
import multiprocessing
import random
import sqlite3
import subprocess
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.client import Article, Client, Policy
from fednews.server.service import articles
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.simulations.generator import generate
from support import before_sending, start_server

DEVICES = 6
POLICY = Policy(min_cohort=4, compute_seconds=0.05)
FLAGS = ["--population", DEVICES, "--min-cohort", 4, "--rounds", 5000, "--horizon", "500s"]
FLAGS += ["--gather-seconds", 0.3, "--stage-timeout", 2]


def live(store, address, token):
    def note(*entry):
        with store.with_suffix(".notes").open("ab", buffering=0) as file:
            file.write(f"{json.dumps(entry)}\n".encode())

    def read():
        while True:
            click = f"story-{random.getrandbits(64)}"
            client.record([*client.recommend(3), click], [click])
            note("click", click)
            time.sleep(random.uniform(0, 0.05))

    client = Client.open(store, address, token, POLICY, timeout=2)
    before_sending(client, lambda what, _: note("sending", what))
    threading.Thread(target=read, daemon=True).start()
    while True:
        client.participate(wait=2)
        time.sleep(0.1)


def check(store, state):
    """Return the clicks and the rounds that the device noted."""
    notes = [json.loads(line) for line in store.with_suffix(".notes").read_text().splitlines()]
    clicks = {value for kind, value in notes if kind == "click"}
    rounds = notes.count(["sending", "public keys for the round"])
    with Client.open(store, policy=POLICY) as client:
        assert clicks <= set(client.clicks), "a recorded click was lost"
        assert client.budget.rounds >= rounds, "the device undercounts its budget"
        assert client.model_version is None or client.recommend(1), "the catalogue is unreadable"
    with closing(sqlite3.connect(store)) as db, state.database.reading() as server:
        for each in (db, server):
            assert each.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        key = Ed25519PrivateKey.from_private_bytes(
            db.execute("SELECT identity FROM device").fetchone()[0]
        )
        query = "SELECT total(turns) FROM devices WHERE identity = ?"
        [turns] = server.execute(query, (key.public_key().public_bytes_raw(),)).fetchone()
        assert turns >= rounds, "the server undercounts a device's turns"
    return len(clicks), rounds


def crash(folder, state, kills, server_every, flags=()):
    """Return how much happened meanwhile. Any loss raises AssertionError."""
    chance, context = random.Random(0), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fednews.client.client", "local_gateway", __name__])
    server = start_server(state, *FLAGS, *flags, stderr=subprocess.DEVNULL)
    address, state = server.stdout.readline().split()[-1], State.open(state)
    stores = [folder / f"device-{i}.db" for i in range(DEVICES)]
    tokens, devices = issue_tokens(state, DEVICES), {}

    def start(i):
        stores[i].with_suffix(".notes").touch()
        devices[i] = context.Process(target=live, args=(stores[i], address, tokens[i]))
        devices[i].start()

    try:
        for i in range(DEVICES):
            start(i)
        for kill in range(1, kills + 1):
            articles.add(state, [Article(f"extra-{kill}", f"Gale warnings, day {kill}")])
            time.sleep(chance.uniform(0, 1))
            if kill % server_every == 0:
                server.kill()
                server.communicate()
                server = start_server(state.folder, listen=address, stderr=subprocess.DEVNULL)
                assert address in server.stdout.readline(), "the server did not resume"
            else:
                victim = chance.randrange(DEVICES)
                devices[victim].kill()
                devices[victim].join()
                check(stores[victim], state)
                start(victim)
    finally:
        for process in devices.values():
            process.kill()
            process.join()
        server.kill()
        server.communicate()
    clicks, rounds = map(sum, zip(*(check(store, state) for store in stores), strict=True))
    facts = status(state)
    return {"clicks": clicks, "charges": rounds, "version": facts["version"], **facts["cohorts"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    with tempfile.TemporaryDirectory() as name:
        generate(Path(name) / "log", 10)
        catalogue = ["--catalog", Path(name) / "log/train/news.tsv"]
        print(
            json.dumps(
                crash(Path(name), Path(name) / "state", parser.parse_args().kills, 8, catalogue)
            )
        )
