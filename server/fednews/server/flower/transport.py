"""Flower as a transport: each SuperNode answers once for all the devices that it hosts."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid
from google.protobuf.message import DecodeError

from fednews.server.config.settings import Settings
from fednews.server.flower.nodes import Nodes
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.server.training.secure_round import secure_sums
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import (
    NoisySum,
    PlainSum,
    Publication,
    Replies,
    Requests,
    Round,
    Task,
)


class FlowerTransport:
    def __init__(self, grid: Grid, settings: Settings, say: Callable[[str], None]) -> None:
        self._nodes, self._say = Nodes(grid, settings, say), say
        self.readers, self.deployed = self._nodes.readers, self._nodes.deployed
        self.masked = self.deployed or bool(self._nodes.identities)
        self._publication = b""

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        self._send("train.share", recommender)

    def replaying(self, recommender: Recommender) -> "FlowerTransport":
        self._send("train.replay", recommender)
        self._nodes.call_roll()  # the nodes now have other readers
        self.readers = self._nodes.readers
        return self

    def _send(self, kind: str, recommender: Recommender) -> None:
        with tempfile.TemporaryDirectory() as folder:
            recommender.save(path := Path(folder, WEIGHTS), {})
            self._nodes.ask(kind, dict.fromkeys(self._nodes.present(), path.read_bytes()))

    def gather(self, task: Task) -> PlainSum:
        requests = {
            node: wire.encode_task(replace(task, members=partition.own(task.members)))
            for node, partition in self._nodes.present().items()
        }
        answers = list(map(wire.decode_plain_sum, self._nodes.ask("train.task", requests).values()))
        total = np.asarray(np.sum([answer.total for answer in answers], 0, np.float64))
        return PlainSum(total, sum(answer.devices for answer in answers))

    def publish(self, publication: Publication) -> None:
        self._publication = wire.encode_publication(publication)
        self._publish()

    def wait_for(self, round_: Round) -> None:
        def enough() -> bool:
            self._publish()
            present = self._nodes.present().values()
            return all(
                sum(len(p.part(cohort).members) for p in present) >= cohort.mechanism.min_survivors
                for cohort in round_.cohorts
            )

        if self.deployed:
            self._nodes.greet_until(enough, f"enough SuperNodes for round {round_.number + 1}")

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        if self.masked:
            sums = secure_sums(round_, self._nodes.identities, self._exchange)
            if self.deployed:
                devices = sum(part.devices for part in sums if part)
                self._say(
                    f"Round {round_.number + 1}: "
                    + (f"{devices:,} devices" if devices else "abandoned")
                )
            return sums
        requests = {
            node: wire.encode_round(replace(round_, cohorts=list(map(p.part, round_.cohorts))))
            for node, p in self._nodes.present().items()
        }
        answers = [
            wire.decode_sums(reply) for reply in self._nodes.ask("train.sum", requests).values()
        ]
        return [
            NoisySum(
                sum((p.total for p in rest), first.total),
                sum((p.devices for p in rest), first.devices),
            )
            for first, *rest in zip(*answers, strict=True)
        ]

    def _exchange(self, requests: Requests) -> Replies:
        present, batches, replies = self._nodes.present(), {}, Replies()
        for node, partition in present.items():
            places = enumerate(partition.places)
            if own := {i: requests.messages[p] for i, p in places if p in requests.messages}:
                batches[node] = wire.encode_requests(replace(requests, messages=own))
        for node, data in self._nodes.ask("train.stage", batches).items():
            with suppress(DecodeError):
                batch, places_of_node = wire.decode_replies(data), present[node].places
                for i, place in enumerate(places_of_node):  # a node speaks for its own devices only
                    if i in batch.messages:
                        replies.messages[place] = batch.messages[i]
                    elif i in batch.refusals:
                        replies.refusals[place] = batch.refusals[i]
        return replies

    def _publish(self) -> None:
        lacking = {node: p for node, p in self._nodes.present().items() if not p.published}
        for node in self._nodes.ask("train.publish", dict.fromkeys(lacking, self._publication)):
            lacking[node].published = True
