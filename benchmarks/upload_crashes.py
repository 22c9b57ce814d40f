"""Kill the leader, the helper and devices at random moments, and once erase the helper's state.

A device notes each upload before it leaves, and again when it is acknowledged. The notes are plain
appends to another file, which a killed process cannot take back.
"""

import argparse
import json
import multiprocessing
import random
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from fednews.client import Client, Policy
from fednews.client.federation import uploading
from fednews.client.ledger.spending import DeviceLedger
from fednews.helper.state import DATABASE
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State, fact
from fednews.server.service.status import status
from fednews.server.service.uploads.helper_link import HelperLink
from fednews.shared.errors import DismissalError
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import Task
from fednews.simulations.generator import generate
from support import start_helper, start_server, wait_until

DEVICES = 4
FLAGS = ["--population", DEVICES, "--rounds", 5000, "--horizon", "5000s", "--trending-share", 0.5]
FLAGS += ["--trending-window", "2s", "--trending-turns", 5000]


def live(store, address, token, policy):
    def note(*entry):
        with store.with_suffix(".notes").open("ab", buffering=0) as file:
            file.write(f"{json.dumps(entry)}\n".encode())

    def make_upload(task, integers, *keys):
        upload = make(task, integers, *keys)
        terms = task.encode().SerializeToString().hex()
        note("sent", terms, upload.nonce.hex(), float(np.linalg.norm(integers)))
        return upload

    def submit(upload, purpose):
        send(upload, purpose)
        note("acknowledged", upload.task.hex())

    client = Client.open(store, address, token, policy, timeout=2)
    make, uploading.make_upload = uploading.make_upload, make_upload
    send, client._connection.submit = client._connection.submit, submit
    while True:
        if feed := client.recommend(3, among=50):
            client.record(feed, feed[:1])
        client.participate()
        time.sleep(random.uniform(0, 0.2))


def notes_of(store):
    return [json.loads(line) for line in store.with_suffix(".notes").read_text().splitlines()]


def sent_by(store):
    """Return the norms of the device's uploads, by their task."""
    norms = defaultdict(list)
    for kind, terms, *rest in notes_of(store):
        if kind == "sent":
            norms[Task.decode(pb.Task.FromString(bytes.fromhex(terms)))].append(rest[-1])
    return norms


def check_ledger(store, policy):
    order = policy.budget.order
    costs = [task.mechanism.renyi(order, np.sum(norms)) for task, norms in sent_by(store).items()]
    with Client.open(store, policy=policy) as client, client._store.reading() as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert DeviceLedger(db, policy).spent() >= sum(costs) * (1 - 1e-9), (
            "a budget is undercounted"
        )
    return sum(costs)


def ended_tasks(state):
    """Return each ended task's outcome, and how many uploads it took and counted, by its id."""
    query = "SELECT task, outcome, size, devices FROM {} WHERE task NOT NULL"
    with state.database.reading() as db:
        rows = [row for t in ("cohorts", "trend_cohorts") for row in db.execute(query.format(t))]
    return {id_: rest for id_, *rest in rows}


def check_releases(state, stores, link, releases):
    """Ask again for every task that was summed. The answer must be the same, or a refusal."""
    ended = ended_tasks(state)
    for task in {task for store in stores for task in sent_by(store)}:
        if task.id in ended and ended[task.id][0] == "summed":
            try:
                again = link.release(task)
            except DismissalError:
                assert task.helper_state != link.keys().sealing_key.helper_state
                continue
            assert releases.setdefault(task.id, again) == again, "a task was released twice"
            assert again.uploads == ended[task.id][2]


def check_counts(state, stores, lost_state):
    sent, tasks = Counter(), {}
    for store in stores:
        for task, norms in sent_by(store).items():
            sent[task.id] += len(norms)
            tasks[task.id] = task
    notes = [note for store in stores for note in notes_of(store)]
    acknowledged = Counter(bytes.fromhex(n[1]) for n in notes if n[0] == "acknowledged")
    wait_until(lambda: acknowledged.keys() <= ended_tasks(state).keys(), 60, "every task's end")
    for id_, (outcome, taken, counted) in ended_tasks(state).items():
        assert acknowledged[id_] <= taken <= sent[id_], "an upload was lost, or taken twice"
        if tasks[id_].helper_state != lost_state or outcome != "abandoned":
            assert (outcome, counted) == ("summed", taken), "an upload was not counted once"
    return acknowledged.total()


def crash(folder, state, kills, leader_every, flags=()):
    """Return how much happened meanwhile. Any fault raises AssertionError."""
    chance, context = random.Random(0), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fednews.client.client", "local_gateway", __name__])
    running = {}
    running["helper"], helper = start_helper(folder / "helper")
    flags = [*FLAGS, *flags, "--helper", helper.url]
    running["leader"] = start_server(state, *flags, stderr=subprocess.DEVNULL)
    address, state = running["leader"].stdout.readline().split()[-1], State.open(state)
    with state.database.reading() as db:
        link = HelperLink(helper.url, fact(db, "leader_secret"), None)
    first_state = link.keys().sealing_key.helper_state
    policy, tokens = Policy(helper=helper.key, compute_seconds=0.2), issue_tokens(state, DEVICES)
    stores, devices, releases = [folder / f"device-{i}.db" for i in range(DEVICES)], {}, {}

    def start(i):
        stores[i].with_suffix(".notes").touch()
        devices[i] = context.Process(target=live, args=(stores[i], address, tokens[i], policy))
        devices[i].start()

    def end(name):
        running[name].kill()
        running[name].communicate()

    try:
        for i in range(DEVICES):
            start(i)
        wait_until(lambda: ended_tasks(state), 120, "a first task")
        for kill in range(1, kills + 1):
            time.sleep(chance.uniform(0, 1.5))
            if kill % leader_every == 0:
                end("leader")
                again = ["--http", "127.0.0.1:0"]
                running["leader"] = start_server(
                    state.folder, *again, listen=address, stderr=subprocess.DEVNULL
                )
                assert address in running["leader"].stdout.readline(), "the leader did not resume"
            elif kill % 2:
                check_releases(state, stores, link, releases)
                end("helper")
                if kill == kills // 2 | 1:
                    for file in helper.folder.glob(f"{DATABASE}*"):
                        file.unlink()
                listen = helper.url.removeprefix("http://")
                running["helper"], _ = start_helper(helper.folder, listen=listen)
            else:
                victim = chance.randrange(DEVICES)
                devices[victim].kill()
                devices[victim].join()
                check_ledger(stores[victim], policy)
                start(victim)
        for process in devices.values():
            process.kill()
            process.join()
        assert link.keys().sealing_key.helper_state != first_state
        uploads = check_counts(state, stores, first_state)
        check_releases(state, stores, link, releases)
    finally:
        for process in devices.values():
            process.kill()
        for name in running:
            end(name)
    facts = status(state)
    return {
        "acknowledged": uploads,
        "renyi_spent": sum(check_ledger(store, policy) for store in stores),
        "version": facts["version"],
        **dict(Counter(outcome for outcome, *_ in ended_tasks(state).values())),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=120)
    with tempfile.TemporaryDirectory() as name:
        generate(Path(name) / "log", 10)
        catalogue = ["--catalog", Path(name) / "log/train/news.tsv"]
        kills = parser.parse_args().kills
        print(json.dumps(crash(Path(name), Path(name) / "state", kills, 8, catalogue)))
