"""A real node: its own shard, its own policy, a ledger on disk, always masks and never a seed.

It reads nothing from the run's configuration, which is the server's.
"""

import json
import sys
import traceback
from functools import cached_property
from typing import TYPE_CHECKING

from flwr.app import Context

from fednews.client.federation.devices import Devices, Gradients, no_gradients
from fednews.shared.errors import InputError
from fednews.shared.protocol import wire
from fednews.shared.protocol.rounds import GRADIENT
from fednews.shared.protocol.wire_pb2 import HostRoster
from fednews.shared.storage.atomic import atomic_file
from fednews.simulations.cluster.node_config import NodeConfig
from fednews.simulations.flower.node_state import resume_rounds, suspend_rounds

if TYPE_CHECKING:
    from fednews.simulations.log import Log


class DeployedNode:
    """The devices of one shard's readers, on a machine of their own."""

    def __init__(self, context: Context) -> None:
        self._config = NodeConfig.of(context.node_config)
        self._state = context.state
        # Both are public. On disk, they let a restarted node join the next round.
        self._roster = self._config.state / f"run-{context.run_id}-roster.json"
        self._publication = self._config.state / f"run-{context.run_id}-publication.pb"

    def answer(self, action: str, request: bytes) -> bytes:
        """Return the reply to one of the server's messages."""
        try:
            if action == "roster":
                return self._greet()
            if action == "publish":
                with atomic_file(self._publication) as draft:
                    draft.write_bytes(request)
                return b""
            if action == "stage":
                return self._stage(request)
        except Exception as error:
            # The cause may quote the shard, so it stays in this node's own log.
            traceback.print_exc(file=sys.stderr)
            raise InputError(
                f"partition {self._config.partition_id} failed; its log has the cause"
            ) from error
        raise InputError("a real node sends nothing without masks")

    def _greet(self) -> bytes:
        if not self._roster.exists():
            for earlier in self._config.state.glob("run-*"):
                earlier.unlink()
            self._config.ledger([])  # makes the folder, for its owner alone
            with atomic_file(self._roster) as draft:
                draft.write_text(json.dumps(self._log.reader_ids))
        identities = self._devices(no_gradients).identities()
        return HostRoster(
            partition=self._config.partition_id,
            partitions=self._config.num_partitions,
            readers=len(identities),
            deployed=True,
            identities=identities,
            epsilon=self._config.epsilon,
            delta=self._config.delta,
        ).SerializeToString()

    def _stage(self, request: bytes) -> bytes:
        requests = wire.decode_requests(request)
        query = requests.query
        if query and (query.step != GRADIENT or query.length != len(query.weights)):
            raise InputError("a real node answers only queries for the published model's gradient")
        devices = self._devices(self._gradients() if query else no_gradients)
        devices.rounds = resume_rounds(self._state)
        replies = devices.answer(requests)
        suspend_rounds(self._state, devices.rounds)
        return wire.encode_replies(replies)

    def _devices(self, gradients: Gradients) -> Devices:
        ledger = self._config.ledger(self._reader_ids)
        return Devices(
            self._reader_ids, self._config.policy, ledger, ledger.identity_secret, gradients
        )

    def _gradients(self) -> Gradients:
        from fednews.server.hardware import Hardware
        from fednews.simulations.devices.virtual_clients import VirtualClients

        publication = wire.decode_publication(self._publication.read_bytes())
        try:
            log = self._log.with_roster(self._reader_ids)  # the shard may have changed since
            # In bf16, who else is in a batch would change a reader's vector by more than a trace.
            hardware = Hardware.choose(precision="fp32")
            clients = VirtualClients.on_held_vectors(log, publication, hardware)
        except Exception:  # whether this fails may depend on clicks, so only the node's log is told
            traceback.print_exc(file=sys.stderr)
            return no_gradients
        return lambda query, devices: clients.vectors(query.weights, devices)

    @cached_property
    def _reader_ids(self) -> list[str]:
        return list(json.loads(self._roster.read_text()))

    @cached_property
    def _log(self) -> "Log":
        from fednews.simulations.data.dataset import Split

        return Split(self._config.data).labelled
