"""Flower as a transport: each SuperNode answers once for all the devices that it hosts."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.serverapp import Grid
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from fednews.server.config.settings import Settings
from fednews.server.flower.nodes import Nodes
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import WEIGHTS, Recommender
from fednews.server.training.secure_round import secure_sums
from fednews.server.training.unmasked_round import unmasked_sums
from fednews.shared.privacy.plan import Cohort
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import (
    NoisySum,
    PlainSum,
    Publication,
    Query,
    Replies,
    Requests,
    Round,
    Uploaded,
    UploadRequest,
)


class FlowerTransport:
    """Reaches devices through Flower's SuperNodes, which may be simulated or real."""

    def __init__(
        self, grid: Grid, settings: Settings, say: Callable[[str], None], seed: int | None = None
    ) -> None:
        self._seed = seed  # of a simulation
        self._nodes = Nodes(grid, settings, say)
        self._say = say
        self._publication = b""
        self.readers = self._nodes.readers
        self.deployed = self._nodes.deployed
        self.masked = self.deployed or bool(self._nodes.identities)

    def publish(self, publication: Publication) -> None:
        """Give every node the catalogue's vectors, and the shape of the model."""
        self._publication = wire.encode_publication(publication)
        self._publish()

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        """Give every simulated node the whole model."""
        self._send("train.share", recommender)

    def replaying(self, recommender: Recommender) -> "FlowerTransport":
        """Have simulated nodes hold the scored split's readers, with this finished model."""
        self._send("train.replay", recommender)
        self._nodes.call_roll()  # the nodes now have other readers
        self.readers = self._nodes.readers
        return self

    def gather(self, query: Query, members: NDArray[np.int64]) -> PlainSum:
        """Return the plain sum of these readers' answers."""
        requests = {
            node: wire.encode_task(query, partition.own(members))
            for node, partition in self._nodes.present().items()
        }
        replies = self._nodes.ask("train.task", requests)
        answers = [wire.decode_plain_sum(reply) for reply in replies.values()]
        total = np.asarray(np.sum([answer.total for answer in answers], 0, np.float64))
        return PlainSum(total, sum(answer.devices for answer in answers))

    def upload(self, request: UploadRequest) -> Uploaded:
        """Return what simulated nodes' devices upload to a task."""
        requests = {}
        for node, partition in self._nodes.present().items():
            own = replace(request, members=partition.own(request.members))
            requests[node] = wire.encode_upload_request(own)
        replies = self._nodes.ask("train.upload", requests).values()
        return sum(map(wire.decode_uploaded, replies), Uploaded.nothing(request.query.length))

    def wait_for(self, round_: Round) -> None:
        """Return once real nodes hold enough devices of each of the round's cohorts."""

        def is_present(cohort: Cohort) -> bool:
            partitions = self._nodes.present().values()
            present = sum(len(partition.own(cohort.members)) for partition in partitions)
            return present >= cohort.mechanism.min_survivors

        def are_enough() -> bool:
            self._publish()
            return all(map(is_present, round_.cohorts))

        if self.deployed:
            number = round_.query.number
            self._nodes.greet_until(are_enough, f"enough SuperNodes for round {number + 1}")

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        """Return each cohort's noisy sum, or None for one that was abandoned."""
        if not self.masked:
            return self._unmasked_sums(round_)
        sums = secure_sums(round_, self._nodes.identities, self._exchange)
        if self.deployed:
            devices = sum(part.devices for part in sums if part)
            outcome = f"{devices:,} devices" if devices else "abandoned"
            self._say(f"Round {round_.query.number + 1}: {outcome}")
        return sums

    def _unmasked_sums(self, round_: Round) -> list[NoisySum]:
        requests = {}
        for node, partition in self._nodes.present().items():
            own_cohorts = [partition.part(cohort) for cohort in round_.cohorts]
            requests[node] = wire.encode_round(Round(round_.query, own_cohorts))
        replies = self._nodes.ask("train.sum", requests)
        by_node = [wire.decode_sums(reply) for reply in replies.values()]
        return unmasked_sums(round_, by_node, self._seed)

    def _exchange(self, requests: Requests) -> Replies:
        """Deliver one stage. Each node numbers its own devices from 0."""
        present = self._nodes.present()
        batches = {}
        for node, partition in present.items():
            places = enumerate(partition.places)
            own = {i: requests.messages[place] for i, place in places if place in requests.messages}
            if own:
                batches[node] = wire.encode_requests(replace(requests, messages=own))
        replies = Replies()
        for node, data in self._nodes.ask("train.stage", batches).items():
            with suppress(DecodeError):
                batch = wire.decode_replies(data)
                # A node speaks for its own devices only.
                for i, place in enumerate(present[node].places):
                    if i in batch.messages:
                        replies.messages[place] = batch.messages[i]
                    elif i in batch.refusals:
                        replies.refusals[place] = batch.refusals[i]
        return replies

    def _send(self, kind: str, recommender: Recommender) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, WEIGHTS)
            recommender.save(path, {})
            self._nodes.ask(kind, dict.fromkeys(self._nodes.present(), path.read_bytes()))

    def _publish(self) -> None:
        lacking = {node: p for node, p in self._nodes.present().items() if not p.published}
        for node in self._nodes.ask("train.publish", dict.fromkeys(lacking, self._publication)):
            lacking[node].published = True
