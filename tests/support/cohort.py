"""One cohort and its aggregator in one process, stage by stage, for benchmarks and tests."""

import time
from collections import Counter
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fednews.shared.aggregation.aggregator import Aggregator
from fednews.shared.aggregation.device import DeviceRound, Invitation
from fednews.shared.errors import RefusalError

WEIGHTS_HASH = bytes(32)


class LiveCohort:
    """`leaves` maps a device to the stage, from 0 to 3, at which it stops answering."""

    def __init__(self, mechanism, uploads, leaves=None):
        self.uploads, self.leaves = uploads, leaves or {}
        self.keys = [Ed25519PrivateKey.generate() for _ in uploads]
        identities = {i: key.public_key().public_bytes_raw() for i, key in enumerate(self.keys)}
        self.seconds, self.bytes = Counter(), Counter()  # by device; the server's time is at None
        self.server = self._timed(None, Aggregator, mechanism, identities, WEIGHTS_HASH)
        self.devices, self.stage = {}, 0

    def replies(self):
        replies = {}
        for device, request in self.server.requests.items():
            if self.leaves.get(device, 4) > self.stage:
                with suppress(RefusalError):
                    replies[device] = self._timed(device, self.answer, device, request)
                    self.bytes[device] += len(request) + len(replies[device])
        return replies

    def answer(self, device, request):
        if device in self.devices:
            return self.devices[device].answer(request)
        self.devices[device], reply = DeviceRound.join(
            Invitation.parse(request), self.uploads[device], WEIGHTS_HASH, self.keys[device]
        )
        return reply

    def deliver(self, replies):
        for device, reply in replies.items():
            self._timed(None, self.server.receive, device, reply)
        self._timed(None, self.server.advance)
        self.stage += 1

    def run(self, until=4):
        while self.server.requests and self.stage < until:
            self.deliver(self.replies())
        return self

    def _timed(self, who, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        self.seconds[who] += time.process_time() - start
        return result
