"""A year of a real leader, helper and SDK devices, with default settings and a fast clock.

Every hour has its trending window. Each day brings 150 articles, but for one week none. Readers
come and go, and visit for two minutes in the evening. On a few evenings a crowd comes, and half
of it reads one story, which should then trend. Both servers are restarted every month.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import dp_accounting
import numpy as np
import psutil

from fast_clock import FastClock
from fednews.client import Article, Client, Policy
from fednews.client.federation import uploading
from fednews.server.service import articles
from fednews.server.service.roster import issue_tokens
from fednews.server.service.state import State
from fednews.server.service.status import status
from fednews.shared.gateway import gateway_pb2
from fednews.shared.uploads.task import Task
from fednews.simulations.generator.logs import generate
from fednews.simulations.mind import read_news
from support import HTTP, free_port

HOUR, DAY = 3600, 86_400
EVENING = 19
ARTICLES_A_DAY = 150
REGULARS = 3  # who come every day, and spend their whole budgets
PASSERS_BY = 6  # each comes daily, for ten days on average
CROWD = 400


def until(condition, what):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited too long for {what}")
        time.sleep(0.01)
    return found


class Servers:
    """The leader and the helper, each in a process of its own."""

    def __init__(self, folder, clock, catalogue):
        self._folder, self._clock, self._catalogue = folder, clock, catalogue
        self._helper_at, self._leader_at = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.url = f"http://{self._leader_at}"
        self.processes = []

    def start(self):
        helper = self._run(
            "helper", "--state", self._folder / "helper", "--listen", self._helper_at
        )
        self.key, url = (helper.stdout.readline().split()[-1] for _ in range(2))
        flags = ["--helper", url, "--listen", "127.0.0.1:0", "--http", self._leader_at]
        flags += ["--calls-per-second", 100_000]  # every device has the same address here
        if not (self._folder / "state").exists():
            flags += ["--catalog", self._catalogue]
        self._run("serve", "--state", self._folder / "state", *flags).stdout.readline()
        self.state = State.open(self._folder / "state")

    def stop(self):
        while self.processes:
            with self.processes.pop() as process:
                process.terminate()

    def notice(self):
        return gateway_pb2.Notice.FromString(HTTP.get(f"{self.url}/v1/notice").content)

    def await_window(self):
        def is_open():
            tasks = [Task.decode(offer.task) for offer in self.notice().tasks]
            return any(task.opens == time.time() // HOUR * HOUR for task in tasks)

        until(is_open, "the hour's window")

    def _run(self, *words):
        command = [sys.executable, Path(__file__).with_name("fast_clock.py"), self._clock.path]
        with (self._folder / "log").open("a") as log:
            self.processes.append(
                subprocess.Popen(
                    map(str, [*command, *words]), stdout=subprocess.PIPE, stderr=log, text=True
                )
            )
        return self.processes[-1]


class Spending:
    """What each device's uploads cost, by another accountant than the devices' own."""

    def __init__(self):
        # By device and task, the sum of the uploads' norms over one aggregator's noise.
        self._norms = defaultdict(lambda: defaultdict(float))
        make_upload = uploading.make_upload

        def watched(task, integers, key, identity):
            norm = np.linalg.norm(integers) / math.sqrt(task.mechanism.variance)
            self._norms[identity.public_key().public_bytes_raw()][task.id] += norm
            return make_upload(task, integers, key, identity)

        uploading.make_upload = watched

    def largest_epsilon(self, delta):
        squared = max(sum(n**2 for n in tasks.values()) for tasks in self._norms.values())
        event = dp_accounting.GaussianDpEvent(squared**-0.5)
        return dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(delta)


@dataclass
class Reader:
    store: Path
    token: str
    leaves: float  # the day


class Year:
    def __init__(self, folder, days):
        self.folder, self.days = folder, days
        self.draws = np.random.default_rng(0)
        generate(folder / "data", readers=200)
        self.headlines = read_news(folder / "data/train/news.tsv")
        self.clock = FastClock(folder / "clock")
        self.begins = (time.time() // DAY + 1) * DAY
        self.clock.jump_to(self.begins)
        first = folder / "first.jsonl"
        rows = [{"id": f"first-{n}", "title": t} for n, t in enumerate(self.headlines.titles[:200])]
        first.write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.servers = Servers(folder, self.clock, first)
        self.spending = Spending()
        self.readers = []
        self.installs = 0
        self.outcomes = defaultdict(int)
        self.most_spent = 0.0

    def run(self):
        self.servers.start()
        self.readers = [self.install(math.inf) for _ in range(REGULARS)]
        crowded = {5, self.days - 25, self.days - 15, self.days - 5}
        quiet_week = range(self.days // 2, self.days // 2 + 7)
        for day in range(self.days):
            hot = None
            for hour in range(24):
                self.clock.jump_to(self.begins + day * DAY + hour * HOUR + 60)
                if hour in (6, 12, 18) and day not in quiet_week:
                    newest = self.publish(f"{day}-{hour}")
                self.servers.await_window()
                if hour == EVENING:
                    self.come_and_go(day)
                    self.visits(self.readers, newest[:10], None)
                    if day in crowded:
                        hot = newest[self.draws.integers(10)]
                        self.crowd(newest[:10], hot)
                if hot and hour == EVENING + 1:
                    print(json.dumps({"day": day + 1} | self.rank_of(hot)), flush=True)
            if day % 30 == 29 or day == self.days - 1:
                print(json.dumps({"day": day + 1} | self.measures()), flush=True)
            if day % 30 == 29 and day < self.days - 90:  # memory is then watched for longer
                self.servers.stop()
                self.servers.start()
        policy = Policy()
        return {
            "installs": self.installs,
            "outcomes": self.outcomes,
            "largest_epsilon_by_ledger": round(self.most_spent, 3),
            "largest_epsilon_by_oracle": round(self.spending.largest_epsilon(policy.delta), 3),
        }

    def publish(self, edition):
        now = datetime.fromtimestamp(time.time(), UTC)
        places = self.draws.integers(len(self.headlines.ids), size=ARTICLES_A_DAY // 3)
        added = [
            Article(
                f"{edition}-{number}",
                f"{self.headlines.titles[place]}, part {edition}-{number}",
                category=self.headlines.categories[place],
                published=now,
            )
            for number, place in enumerate(places)
        ]
        before = self.servers.notice().manifest
        articles.add(self.servers.state, added)
        until(lambda: self.servers.notice().manifest != before, "the new articles")
        return added

    def install(self, leaves):
        self.installs += 1
        [token] = issue_tokens(self.servers.state, 1)
        return Reader(self.folder / "devices" / f"{self.installs}.db", token, leaves)

    def come_and_go(self, day):
        self.uninstall([reader for reader in self.readers if reader.leaves <= day])
        self.readers = [reader for reader in self.readers if reader.leaves > day]
        while len(self.readers) < REGULARS + PASSERS_BY:
            self.readers.append(self.install(day + self.draws.exponential(10)))

    def uninstall(self, readers):
        for reader in readers:
            for path in reader.store.parent.glob(f"{reader.store.name}*"):
                path.unlink()

    def crowd(self, front_page, hot):
        for _ in range(CROWD // 20):
            group = [self.install(0) for _ in range(20)]
            self.visits(group, front_page, hot)
            self.uninstall(group)

    def open(self, reader):
        policy = replace(Policy(), helper=self.servers.key)
        return Client.open(reader.store, self.servers.url, reader.token, policy, timeout=60)

    def visits(self, readers, front_page, hot):
        """Each reader clicks on one story, and their timer for uploads fires twice."""
        picks = [front_page[place] for place in self.draws.integers(10, size=len(readers))]
        picks = [hot if hot and self.draws.random() < 0.5 else pick for pick in picks]
        clients = [self.open(reader) for reader in readers]
        for client, pick in zip(clients, picks, strict=True):
            client.sync()
            client.record([each.id for each in front_page], [pick.id])
        with ThreadPoolExecutor(len(clients)) as pool:
            for _ in range(2):
                self.clock.jump_to(time.time() + 60)
                for outcome in pool.map(Client.participate, clients):
                    self.outcomes[outcome.reason or outcome.status] += 1
        for client in clients:
            self.most_spent = max(self.most_spent, client.budget.spent)
            client.close()

    def rank_of(self, hot):
        """Return where the crowd's story stands for a new reader, once its window is summed."""
        until(lambda: not status(self.servers.state)["uploads_waiting"], "the uploads")
        time.sleep(2)
        with self.open(self.install(0)) as client:
            client.sync()
            feed = [article.id for article in client.recommend(1000)]
        return {"rank_of_the_crowds_story": feed.index(hot.id) + 1}

    def measures(self):
        def megabytes(paths):
            return round(sum(path.stat().st_size for path in paths if path.is_file()) / 1e6, 1)

        facts = status(self.servers.state)
        helper, leader = (psutil.Process(each.pid) for each in self.servers.processes)
        return {
            "version": facts["version"],
            "live_articles": facts["articles"],
            "held_up": facts["held_up"],
            "leader_state_mb": megabytes((self.folder / "state").rglob("*")),
            "of_which_models_mb": megabytes((self.folder / "state/models").rglob("*")),
            "helper_state_mb": megabytes((self.folder / "helper").rglob("*")),
            "cache_mb": megabytes((self.folder / "cache").glob("encodings*")),
            "device_store_mb": megabytes([self.readers[0].store]),
            "leader_memory_mb": leader.memory_info().rss // 10**6,
            "helper_memory_mb": helper.memory_info().rss // 10**6,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["FEDNEWS_CACHE"] = f"{name}/cache"
        year = Year(Path(name), args.days)
        try:
            print(json.dumps(year.run()))
        except Exception:
            print(Path(name, "log").read_text()[-3000:], file=sys.stderr)
            raise
        finally:
            year.servers.stop()


if __name__ == "__main__":
    main()
