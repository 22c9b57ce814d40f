"""Flower as a transport: each SuperNode answers once for all the devices that it hosts."""

import time
from dataclasses import replace

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fednews.shared import wire, wire_pb2
from fednews.shared.errors import InputError
from fednews.shared.plan import Cohort
from fednews.shared.rounds import NoisySum, Publication, Round

JOIN_SECONDS = 600
POLL_SECONDS = 0.01


def pack(payload: bytes, name: str = "message") -> RecordDict:
    return RecordDict({name: ConfigRecord({"payload": payload})})


def unpack(content: RecordDict, name: str = "message") -> bytes:
    payload = content.config_records[name]["payload"]
    if not isinstance(payload, bytes):
        raise TypeError("a fednews message must hold bytes")
    return payload


class FlowerTransport:
    """The roster is the nodes' readers, end to end in the order of their partitions."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._stretches: dict[int, range] = {}
        self.readers = 0
        for node, roster in sorted(self._gather().items(), key=lambda item: item[1].partition):
            self._stretches[node] = range(self.readers, self.readers + roster.readers)
            self.readers += roster.readers

    def publish(self, publication: Publication) -> None:
        self._ask(
            "train.publish", dict.fromkeys(self._stretches, wire.encode_publication(publication))
        )

    def collect(self, round_: Round) -> list[NoisySum]:
        requests = {
            node: wire.encode_round(
                replace(round_, cohorts=[_part(c, own) for c in round_.cohorts])
            )
            for node, own in self._stretches.items()
        }
        answers = [wire.decode_sums(reply) for reply in self._ask("train.sum", requests).values()]
        return [
            NoisySum(
                sum((p.total for p in parts[1:]), parts[0].total), sum(p.devices for p in parts)
            )
            for parts in zip(*answers, strict=True)
        ]

    def _gather(self) -> dict[int, wire_pb2.HostRoster]:
        """Wait until every partition has a node."""
        rosters: dict[int, wire_pb2.HostRoster] = {}
        deadline = time.monotonic() + JOIN_SECONDS
        while not rosters or len(rosters) < max(r.partitions for r in rosters.values()):
            if time.monotonic() > deadline:
                raise InputError(f"only {len(rosters)} SuperNodes joined in {JOIN_SECONDS} s")
            time.sleep(POLL_SECONDS)
            new = dict.fromkeys(set(self._grid.get_node_ids()) - set(rosters), b"")
            for node, reply in self._ask("query.roster", new).items():
                rosters[node] = wire_pb2.HostRoster.FromString(reply)
        return rosters

    def _ask(self, kind: str, requests: dict[int, bytes]) -> dict[int, bytes]:
        messages = [Message(pack(payload), node, kind) for node, payload in requests.items()]
        waiting = set(self._grid.push_messages(messages)) if messages else set()
        replies = {}
        while waiting:  # Grid.send_and_receive sleeps for longer than a round takes
            time.sleep(POLL_SECONDS)
            for reply in self._grid.pull_messages(waiting):
                if reply.has_error():
                    raise InputError(str(reply.error.reason))
                waiting.discard(reply.metadata.reply_to_message_id)
                replies[reply.metadata.src_node_id] = unpack(reply.content)
        return replies


def _part(cohort: Cohort, stretch: range) -> Cohort:
    """Return the members that one node hosts, as that node numbers them."""
    start, stop = cohort.members.searchsorted([stretch.start, stretch.stop])
    return replace(cohort, members=cohort.members[start:stop] - stretch.start)
