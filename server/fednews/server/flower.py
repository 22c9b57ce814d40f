"""Flower as a transport: each SuperNode answers once for all the devices that it hosts."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from google.protobuf.message import DecodeError

from fednews.server.secure_round import secure_sums
from fednews.server.settings import Settings
from fednews.shared import wire
from fednews.shared.errors import InputError
from fednews.shared.plan import Cohort
from fednews.shared.rounds import NoisySum, Publication, Replies, Requests, Round
from fednews.shared.wire_pb2 import HostRoster

# The code of an error that a node reports itself, which asking again will not mend.
NODE_ERROR = 1000


def pack(payload: bytes, name: str = "message") -> RecordDict:
    return RecordDict({name: ConfigRecord({"payload": payload})})


def unpack(content: RecordDict, name: str = "message") -> bytes:
    """Return the payload, or nothing if there is none."""
    record = content.config_records.get(name)
    payload = record.get("payload") if record else None
    return payload if isinstance(payload, bytes) else b""


@dataclass
class _Partition:
    roster: HostRoster
    node: int | None  # None while it is away
    places: range = range(0)
    published: bool = False

    def part(self, cohort: Cohort) -> Cohort:
        """Return the members that this node hosts, as it numbers them."""
        start, stop = cohort.members.searchsorted([self.places.start, self.places.stop])
        return replace(cohort, members=cohort.members[start:stop] - self.places.start)


class FlowerTransport:
    """The roster is the nodes' readers, end to end in the order of their partitions.

    A real node that fails or misses a deadline has dropped out, and is greeted again before the
    next round. A simulated node does neither, so its failure ends the run.
    """

    def __init__(self, grid: Grid, settings: Settings, say: Callable[[str], None]) -> None:
        self._grid, self._settings, self._say = grid, settings, say
        self._partitions: dict[int, _Partition] = {}
        self._publication = b""
        self.readers, self.deployed = 0, False
        self._greet_until(self._is_whole, "every partition to have a SuperNode")
        self._identities: list[bytes] = []
        for _, partition in sorted(self._partitions.items()):
            partition.places = range(self.readers, self.readers + partition.roster.readers)
            self.readers += partition.roster.readers
            self._identities += partition.roster.identities

    def publish(self, publication: Publication) -> None:
        self._publication = wire.encode_publication(publication)
        self._publish()

    def wait_for(self, round_: Round) -> None:
        def enough() -> bool:
            self._publish()
            present = self._present().values()
            return all(
                sum(len(p.part(cohort).members) for p in present) >= cohort.mechanism.min_survivors
                for cohort in round_.cohorts
            )

        if self.deployed:
            self._greet_until(enough, f"enough SuperNodes for round {round_.number + 1}")

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        if self.deployed or self._identities:
            sums = secure_sums(round_, self._identities, self._exchange)
            if self.deployed:
                devices = sum(part.devices for part in sums if part)
                self._say(
                    f"Round {round_.number + 1}: "
                    + (f"{devices:,} devices" if devices else "abandoned")
                )
            return sums
        requests = {
            node: wire.encode_round(replace(round_, cohorts=list(map(p.part, round_.cohorts))))
            for node, p in self._present().items()
        }
        answers = [wire.decode_sums(reply) for reply in self._ask("train.sum", requests).values()]
        return [
            NoisySum(
                sum((p.total for p in rest), first.total),
                sum((p.devices for p in rest), first.devices),
            )
            for first, *rest in zip(*answers, strict=True)
        ]

    def _exchange(self, requests: Requests) -> Replies:
        present, batches, replies = self._present(), {}, Replies()
        for node, partition in present.items():
            places = enumerate(partition.places)
            if own := {i: requests.messages[p] for i, p in places if p in requests.messages}:
                batches[node] = wire.encode_requests(replace(requests, messages=own))
        for node, data in self._ask("train.stage", batches).items():
            with suppress(DecodeError):
                batch, places_of_node = wire.decode_replies(data), present[node].places
                for i, place in enumerate(places_of_node):  # a node speaks for its own devices only
                    if i in batch.messages:
                        replies.messages[place] = batch.messages[i]
                    elif i in batch.refusals:
                        replies.refusals[place] = batch.refusals[i]
        return replies

    def _present(self) -> dict[int, _Partition]:
        return {p.node: p for p in self._partitions.values() if p.node is not None}

    def _is_whole(self) -> bool:
        counts = [partition.roster.partitions for partition in self._partitions.values()]
        return bool(counts) and len(counts) == counts[0]

    def _publish(self) -> None:
        lacking = {node: p for node, p in self._present().items() if not p.published}
        for node in self._ask("train.publish", dict.fromkeys(lacking, self._publication)):
            lacking[node].published = True

    def _greet_until(self, done: Callable[[], bool], what: str) -> None:
        start, said = time.monotonic(), False
        while True:
            online = set(self._grid.get_node_ids())
            for node in self._present().keys() - online:
                self._lose(node, "it is offline")
            strangers = dict.fromkeys(online - self._present().keys(), b"")
            for node, reply in self._ask("query.roster", strangers).items():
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
        known, settings = self._partitions.get(roster.partition), self._settings
        first = next(iter(self._partitions.values()), _Partition(roster, node)).roster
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
            self._partitions[roster.partition] = _Partition(roster, node, places)
            self.deployed |= roster.deployed
            return
        if not self.readers:
            raise InputError(f"SuperNode {node}: {problem}")
        self._say(f"SuperNode {node} is left out: {problem}")

    def _ask(self, kind: str, requests: dict[int, bytes]) -> dict[int, bytes]:
        """Return the replies that come in time."""
        simulated = bool(self._partitions) and not self.deployed
        seconds = math.inf if simulated else self._settings.stage_timeout
        ttl = None if simulated else seconds  # a node that comes back must not act on old requests
        messages = [Message(pack(data), node, kind, ttl=ttl) for node, data in requests.items()]
        ids = self._grid.push_messages(messages) if messages else []
        waiting = {id_: node for id_, node in zip(ids, requests, strict=True) if id_}
        replies, failures, start = {}, {}, time.monotonic()
        while waiting and time.monotonic() - start < seconds:
            _pause(start)  # Grid.send_and_receive sleeps for longer than a round takes
            for reply in self._grid.pull_messages(list(waiting)):
                if (node := waiting.pop(reply.metadata.reply_to_message_id, None)) is None:
                    continue
                if not reply.has_error():
                    replies[node] = unpack(reply.content)
                elif simulated or (reply.error.code == NODE_ERROR and not self.readers):
                    raise InputError(str(reply.error.reason))
                else:
                    failures[node] = str(reply.error.reason)
        for node in requests.keys() - replies.keys():
            self._lose(node, failures.get(node, "it did not answer in time"))
        return replies

    def _lose(self, node: int, reason: str) -> None:
        self._say(f"SuperNode {node} dropped out: {reason[:300]}")
        if partition := self._present().get(node):
            partition.node = None


def _pause(start: float) -> None:
    time.sleep(min(0.5, 0.01 + (time.monotonic() - start) / 50))
