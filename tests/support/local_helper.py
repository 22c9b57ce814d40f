"""A helper on loopback, and tasks and uploads made by hand, for tests and benchmarks."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue

import httpx
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.helper.service import serve
from fednews.server.service import roster
from fednews.server.service.status import status
from fednews.shared.gateway import gateway_pb2
from fednews.shared.uploads.mechanism import UploadMechanism, squared_bound_for
from fednews.shared.uploads.task import TRAINING, Task, key_hash
from fednews.shared.uploads.upload import make_upload
from local_flower import wait_until
from local_gateway import FEDNEWS, serving

VERIFY_KEY = bytes(range(32))
HTTP = httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), trust_env=False, timeout=30)


@dataclass
class Helper:
    folder: Path
    key: str
    url: str


@contextmanager
def helping(folder, listen="127.0.0.1:0", **options):
    """Run a helper in a thread."""
    stop, lines = threading.Event(), SimpleQueue()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(serve, folder, listen, tell=lines.put, stop=stop, **options)
        running.add_done_callback(lambda _: [lines.put("ended") for _ in range(2)])
        try:
            key, url = (lines.get().split()[-1] for _ in range(2))
            if url != "ended":
                yield Helper(Path(folder), key, url)
        finally:
            stop.set()
            running.result()


def start_helper(folder, *flags, listen="127.0.0.1:0", stderr=subprocess.DEVNULL):
    """Run `fednews helper`, as the light package does. Return the process, and its key and URL."""
    python = FEDNEWS.with_name("python")
    command = [python, "-c", "from fednews.helper.command import main; main()", "helper"]
    command += ["--state", folder, "--listen", listen, *flags]
    process = subprocess.Popen(map(str, command), stdout=subprocess.PIPE, stderr=stderr, text=True)
    key, url = (process.stdout.readline().split()[-1] for _ in range(2))
    return process, Helper(Path(folder), key, url)


def small_task(helper_state=bytes(16), length=20, variance=128, **terms):
    now = int(time.time())
    mechanism = UploadMechanism(length, 15, 1.0, squared_bound_for(length, 15), variance)
    task = Task(TRAINING, bytes(32), mechanism, now, now + 60, key_hash(VERIFY_KEY), helper_state)
    return replace(task, **terms)


@dataclass
class Deployment:
    """A leader and its helper, and ways to call the leader as a device made by hand would."""

    state: object
    helper: Helper
    address: str  # of gRPC

    @cached_property
    def url(self):
        return status(self.state)["http_at"]

    def notice(self):
        return gateway_pb2.Notice.FromString(HTTP.get(f"{self.url}/v1/notice").content)

    def task(self, kind=TRAINING, other_than=None):
        """Wait until a task of this kind is open, and return it."""
        found = []

        def is_open():
            tasks = [Task.decode(offer.task) for offer in self.notice().tasks]
            found[:] = [each for each in tasks if each.kind == kind and each != other_than]
            return found

        wait_until(is_open, 60, "a task")
        return found[0]

    def enrolled(self):
        identity = Ed25519PrivateKey.from_private_bytes(os.urandom(32))
        [token] = roster.issue_tokens(self.state, 1)
        roster.enrol(self.state, token, identity.public_key().public_bytes_raw())
        return identity

    def upload(self, task, value=0, identity=None):
        integers = np.full(task.mechanism.length, value)
        key = self.notice().sealing_key.public_key
        return make_upload(task, integers, key, identity or self.enrolled())

    def post(self, upload):
        content = upload if isinstance(upload, bytes) else upload.SerializeToString()
        return HTTP.post(f"{self.url}/v1/uploads", content=content)


@contextmanager
def leading(state, helper, **options):
    """Run a server with this helper, in a thread. By default its round lasts for an hour."""
    options = {"helper": helper.url, "horizon": "8h"} | options
    with serving(state.folder, **options) as address:
        yield Deployment(state, helper, address)
