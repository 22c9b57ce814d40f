"""The transport whose devices are all in this process."""

from collections.abc import Sequence

from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.secure_round import secure_sums
from fednews.shared.protocol.rounds import NoisySum, PlainSum, Publication, Round, Task
from fednews.simulations.config import Config
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log
from fednews.simulations.methods.registry import task_clients


class InProcess:
    deployed = False

    def __init__(self, host: SimulatedDevices) -> None:
        self.host, self.readers, self.masked = host, len(host.own), host.config.masks
        self._identities = host.devices.identities() if self.masked else None

    @classmethod
    def of(cls, log: Log, config: Config) -> "InProcess":
        return cls(SimulatedDevices(log, range(log.readers), config))

    def publish(self, publication: Publication) -> None:
        hardware = Hardware.choose(self.host.config.device, self.host.config.precision)
        self.host.clients = VirtualClients.on_held_vectors(self.host.log, publication, hardware)

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        self.host.task_clients = task_clients(
            self.host.log, recommender.copy(), self.host.config, encoded
        )

    def gather(self, task: Task) -> PlainSum:
        return self.host.gather(task)

    def wait_for(self, round_: Round) -> None:
        """Everyone is always there."""

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        if self._identities is None:
            return self.host.sums(round_)
        return secure_sums(round_, self._identities, self.host.answer)
