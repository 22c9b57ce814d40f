"""The Python side of the tests in client/web: a real leader and helper, and Python's own SDK.

Run it with the number of articles and their vectors' width. It prints its addresses as one line of
JSON, and serves until its input closes. A POST to `control` + `/NAME` calls that method of
`Counterpart`, with a JSON array of its arguments.
"""

import itertools
import json
import sys
import tempfile
import threading
import time
import traceback
from dataclasses import asdict
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from fednews.client import Client, Policy
from fednews.client.ledger.upload_filter import charge_uploads
from fednews.helper.keys import secrets
from fednews.helper.state import HelperState
from fednews.server.service import articles, editorial
from fednews.server.service.state import State
from fednews.server.service.uploads.store import StoredTask, open_uploads
from fednews.shared.gateway import gateway_pb2
from fednews.shared.gateway.article import ArticleWithVector
from fednews.shared.prio3 import field
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.task import TRAINING, TRENDING, Task
from fednews.shared.uploads.verification import LeaderBatch, helper_verdicts
from local_flower import wait_until
from local_gateway import serving
from local_helper import Deployment, helping

CATEGORIES = ["World", "Sport", "Science", "Money", "Travel", "Food"]
HOUR = 3600
# Tasks outlast the tests, and a device may upload to trending as often as they like.
OPTIONS = {
    "horizon": "360d",
    "rounds": 8,
    "trending_window": "30d",
    "circulation": "30d",
    "trending_share": 0.5,
    "origins": "*",
    "open_enrolment": True,
    "enrolments_per_address": 10_000,
}


class Newsroom:
    """Invents articles in 30 topics, with vectors of their own so that no encoder is needed."""

    def __init__(self, width):
        self._draws = np.random.default_rng(0)
        self._topics = self._draws.normal(size=(30, width))
        self._words = ["".join(self._draws.choice(list("aeioustrnlmdk"), 6)) for _ in range(3000)]
        # A minute past a whole hour of age, so that no age changes between two SDKs' feeds.
        self._newest = int(time.time()) - 60

    def article(self, id_, hours, **fields):
        topic = self._draws.integers(len(self._topics))
        vector = self._topics[topic] + self._draws.normal(size=self._topics.shape[1])
        usual = {
            "title": self._text(9),
            "category": CATEGORIES[topic % len(CATEGORIES)],
            "url": f"https://news.example/{id_}",
            "published": datetime.fromtimestamp(self._newest - hours * HOUR, UTC),
            "summary": self._text(25),
            "vector": vector.astype(np.float32).tobytes(),
        }
        return ArticleWithVector(id=id_, **usual | fields)

    def _text(self, words):
        places = self._draws.integers(len(self._words), size=words)
        return " ".join(self._words[place] for place in places).capitalize()


class Counterpart:
    """What a test in JavaScript may ask of Python."""

    def __init__(self, deployment, newsroom):
        self._deployment = deployment
        self._state = deployment.state
        self._helper = HelperState.open(deployment.helper.folder)
        self._uploads = open_uploads(deployment.state)
        self._newsroom = newsroom
        self._policy = Policy(helper=deployment.helper.key, compute_seconds=2)
        self._readers = itertools.count()
        self._client = None

    def new_reader(self, impressions):
        """Start Python's SDK afresh, with this history."""
        path = self._state.folder.parent / f"reader-{next(self._readers)}.db"
        self._client = Client.open(path, self._deployment.url, "open", self._policy)
        self._client.sync()
        for shown, clicked in impressions:
            self._client.record(shown, clicked)

    def call(self, method, arguments, options):
        """Call a method of that reader's client. Articles come back as their ids and reasons."""
        feed = getattr(self._client, method)(*arguments, **options) or []
        return [[each.id, each.reason.kind, each.reason.article] for each in feed]

    def participate(self):
        """Have that reader upload. Return the upload, and its vector before it was rounded."""
        connection = self._client._connection
        with (
            mock.patch.object(Task, "integers", autospec=True, side_effect=Task.integers) as cut,
            mock.patch.object(connection, "submit", wraps=connection.submit) as submit,
        ):
            assert self._client.participate()
        task, vectors, *_ = cut.call_args.args
        [steps] = task.rotated(task.mechanism.clipped(vectors))
        upload = submit.call_args.args[0].SerializeToString()
        return {"upload": upload.hex(), "steps": steps.tolist(), **asdict(self._client.budget)}

    def unseal(self, upload):
        """Verify an upload with both aggregators' keys, and return its integers."""
        upload = pb.Upload.FromString(bytes.fromhex(upload))
        stored = self._stored(upload.task)
        batch = LeaderBatch(stored.task, stored.verify_key, [upload])
        with self._helper.database.reading() as db:
            keys = secrets(db)
        items = batch.request.items
        [verdict] = helper_verdicts(stored.task, stored.verify_key, items, keys).values()
        [own] = batch.accepted(pb.Verdicts(messages=[verdict.message])).values()
        shifted = field.to_integers(field.add(own, verdict.share))
        return (shifted - stored.task.mechanism.reach).tolist()

    def epsilon_of(self, uploads):
        """Return the ε that Python's ledger charges one reader for these uploads."""
        budget = self._policy.budget
        spent, in_task = np.zeros(1), {}
        for upload in uploads:
            task = self._stored(pb.Upload.FromString(bytes.fromhex(upload)).task).task
            integers = np.array([self.unseal(upload)])
            before = in_task.get(task.id, np.zeros(1))
            charges = charge_uploads(budget, task.mechanism, integers, spent, before)
            assert (charges.integers == integers).all(), "an upload was over the budget"
            spent, in_task[task.id] = spent + charges.renyi, charges.in_task
        return budget.epsilon_after(spent.item())

    def total(self, kind):
        """Return what the two running aggregators have added up for a task, before their noise."""
        task = self._deployment.task({"training": TRAINING, "trending": TRENDING}[kind])
        wait_until(lambda: not self._stored(task.id).waiting, 60, "verification")
        with self._helper.database.reading() as db:
            row = db.execute("SELECT share FROM tasks WHERE id = ?", (task.id,)).fetchone()
        own = pb.SumShare.FromString(self._stored(task.id).share)
        helpers = pb.SumShare.FromString(row[0]) if row else own
        return {"uploads": own.uploads, "sum": sums.combine(own, helpers, task.mechanism).tolist()}

    def add(self, id_, fields):
        """Publish an article of this hour, and pin it."""
        article = self._newsroom.article(id_, 0, **fields)
        self._publish("manifest", lambda: articles.add(self._state, [article]))
        self._publish("editorial", lambda: editorial.pin(self._state, id_, "1h"))

    def retire(self, ids):
        """Retire articles."""
        self._publish("manifest", lambda: articles.retire(self._state, ids))

    def spoilt_graph(self, fault):
        """Return the score graph with something in it that devices do not allow."""
        model = gateway_pb2.Model.FromString(self._file(self._deployment.notice().model))
        spoilt = onnx.load_from_string(self._file(model.score_graph))
        graph = spoilt.graph
        if fault == "operator":
            graph.node[0].op_type = "Loop"
        elif fault == "external data":
            graph.initializer[0].external_data.add(key="location", value="weights.bin")
        elif fault == "tensor":
            graph.node[0].attribute.add(name="value", t=graph.initializer[0])
        elif fault == "shape":
            next(node for node in graph.node if node.op_type == "Reshape").input[1] = "categories"
        else:
            spoilt.functions.add(name="function")
        return spoilt.SerializeToString().hex()

    def _file(self, name):
        return self._state.file(name).read_bytes()

    def _stored(self, task_id):
        with self._uploads.reading() as db:
            return StoredTask.find(db, task_id)

    def _publish(self, file, change):
        before = getattr(self._deployment.notice(), file)
        change()
        wait_until(lambda: getattr(self._deployment.notice(), file) != before, 60, file)


def control_server(counterpart):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            arguments = json.loads(self.rfile.read(int(self.headers["content-length"])))
            try:
                status, answer = 200, getattr(counterpart, self.path[1:])(*arguments)
            except Exception:
                status, answer = 500, traceback.format_exc()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def main(folder, count, width):
    newsroom = Newsroom(width)
    catalogue = [newsroom.article(f"story-{i}", hours=i * 24 // 150) for i in range(count)]
    with (
        helping(folder / "helper") as helper,
        serving(folder / "leader", catalogue, helper=helper.url, **OPTIONS) as address,
    ):
        deployment = Deployment(State.open(folder / "leader"), helper, address)
        deployment.task(TRAINING)
        deployment.task(TRENDING)
        control = control_server(Counterpart(deployment, newsroom))
        addresses = {"server": deployment.url, "helper": helper.key, "control": control}
        print(json.dumps(addresses), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
