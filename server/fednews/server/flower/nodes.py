"""Which SuperNodes are there, and asking them with a deadline."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from fednews.server.config.settings import Settings
from fednews.server.flower.records import LACKS_SET_UP, NODE_ERROR, SET_UPS, pack, unpack
from fednews.shared.errors import InputError
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol.wire_pb2 import HostRoster


@dataclass
class Partition:
    """The part of the roster that one SuperNode hosts."""

    roster: HostRoster
    node: int | None  # None while it is away
    places: range = range(0)
    published: bool = False

    def own(self, members: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the members that this node hosts, as it numbers them."""
        start, stop = members.searchsorted([self.places.start, self.places.stop])
        return members[start:stop] - self.places.start

    def part(self, cohort: Cohort) -> Cohort:
        """Return the cohort with only this node's members."""
        return replace(cohort, members=self.own(cohort.members))


class Nodes:
    """The SuperNodes of a run.

    The roster is the nodes' readers, end to end in the order of their partitions.
    A real node that fails or misses a deadline has dropped out, and is greeted again before the
    next round. A simulated node does neither, so its failure ends the run.
    """

    def __init__(self, grid: Grid, settings: Settings, say: Callable[[str], None]) -> None:
        self._grid = grid
        self._settings = settings
        self._say = say
        self._set_up = RecordDict()  # the last, under its action's name
        self.call_roll()

    def call_roll(self) -> None:
        """Forget the roster, and ask every node for its part of a new one."""
        self._partitions: dict[int, Partition] = {}
        self.readers = 0
        self.deployed = False
        self.greet_until(self._is_whole, "every partition to have a SuperNode")
        self.identities: list[bytes] = []
        for _, partition in sorted(self._partitions.items()):
            partition.places = range(self.readers, self.readers + partition.roster.readers)
            self.readers += partition.roster.readers
            self.identities += partition.roster.identities

    def present(self) -> dict[int, Partition]:
        """Return the partitions whose node is connected, by that node's id."""
        return {p.node: p for p in self._partitions.values() if p.node is not None}

    def _is_whole(self) -> bool:
        counts = [partition.roster.partitions for partition in self._partitions.values()]
        return bool(counts) and len(counts) == counts[0]

    def greet_until(self, done: Callable[[], bool], what: str) -> None:
        """Admit nodes as they connect, until `done`. `what` says what is being waited for."""
        start = time.monotonic()
        said = False
        while True:
            online = set(self._grid.get_node_ids())
            for node in self.present().keys() - online:
                self._lose(node, "it is offline")
            strangers = dict.fromkeys(online - self.present().keys(), b"")
            for node, reply in self.ask("query.roster", strangers).items():
                with suppress(DecodeError):
                    self._admit(node, HostRoster.FromString(reply))
            if done():
                return
            if (waited := time.monotonic() - start) > self._settings.join_timeout:
                raise InputError(f"gave up waiting for {what} after {waited:.0f} s")
            if waited > 5 and not said:
                self._say(f"Waiting for {what}")
                said = True
            _pause(start)

    def _admit(self, node: int, roster: HostRoster) -> None:
        known = self._partitions.get(roster.partition)
        settings = self._settings
        first = next(iter(self._partitions.values()), Partition(roster, node)).roster
        if not roster.partition < roster.partitions == first.partitions:
            problem = "its partition-id and num-partitions do not fit with the other nodes'"
        elif roster.deployed and len(roster.identities) != roster.readers:
            problem = "its roster is malformed"
        elif roster.deployed and (
            settings.epsilon > roster.epsilon or settings.delta > roster.delta
        ):
            problem = f"its policy allows at most epsilon={roster.epsilon} and delta={roster.delta}"
        elif known and known.roster != roster:
            problem = f"partition {roster.partition} has other readers than before"
        else:
            places = known.places if known else range(0)
            self._partitions[roster.partition] = Partition(roster, node, places)
            self.deployed |= roster.deployed
            return
        if not self.readers:
            raise InputError(f"SuperNode {node}: {problem}")
        self._say(f"SuperNode {node} is left out: {problem}")

    def ask(self, kind: str, requests: dict[int, bytes]) -> dict[int, bytes]:
        """Send each node its request, and return the replies that come in time."""
        simulated = bool(self._partitions) and not self.deployed
        seconds = math.inf if simulated else self._settings.stage_timeout
        ttl = None if simulated else seconds  # a node that comes back must not act on old requests
        if requests and (action := kind.partition(".")[2]) in SET_UPS:
            self._set_up = pack(next(iter(requests.values())), action)

        def push(contents: dict[int, RecordDict]) -> dict[str, int]:
            messages = [Message(content, node, kind, ttl=ttl) for node, content in contents.items()]
            ids = self._push(messages)
            if simulated and not all(ids):
                raise InputError(f"the SuperLink did not take a message of the kind {kind}")
            return {id_: node for id_, node in zip(ids, contents, strict=True) if id_}

        waiting = push({node: pack(data) for node, data in requests.items()})
        replies = {}
        failures = {}
        start = time.monotonic()
        while waiting and time.monotonic() - start < seconds:
            _pause(start)  # Grid.send_and_receive sleeps for longer than a round takes
            for reply in self._grid.pull_messages(list(waiting)):
                if (node := waiting.pop(reply.metadata.reply_to_message_id, None)) is None:
                    continue
                if not reply.has_error():
                    replies[node] = unpack(reply.content)
                elif reply.error.code == LACKS_SET_UP and not self.deployed:
                    waiting |= push({node: RecordDict({**pack(requests[node]), **self._set_up})})
                elif simulated or (reply.error.code == NODE_ERROR and not self.readers):
                    raise InputError(str(reply.error.reason))
                else:
                    failures[node] = str(reply.error.reason)
        for node in requests.keys() - replies.keys():
            self._lose(node, failures.get(node, "it did not answer in time"))
        return replies

    def _push(self, messages: list[Message]) -> list[str]:
        """Return an id for each message, which is empty if its node has gone.

        Flower returns no id at all when a request is too large (HTTP 413).
        """
        ids = list(self._grid.push_messages(messages)) if messages else []
        if len(ids) == len(messages):
            return ids
        if len(messages) > 1:
            return [id_ for message in messages for id_ in self._push([message])]
        raise InputError(
            f"the SuperLink refused a {messages[0].metadata.message_type} message as too large; "
            "raise the limit of any proxy in front of it, or use more nodes or a lower dim"
        )

    def _lose(self, node: int, reason: str) -> None:
        self._say(f"SuperNode {node} dropped out: {reason[:300]}")
        if partition := self.present().get(node):
            partition.node = None


def _pause(start: float) -> None:
    time.sleep(min(0.5, 0.01 + (time.monotonic() - start) / 50))
