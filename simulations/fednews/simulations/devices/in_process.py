"""The transport whose devices are all in this process."""

from collections.abc import Sequence

from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.secure_round import secure_sums
from fednews.server.training.unmasked_round import unmasked_sums
from fednews.shared.protocol.rounds import (
    NoisySum,
    PlainSum,
    Publication,
    Query,
    Round,
    Uploaded,
    UploadRequest,
)
from fednews.simulations.config import Config
from fednews.simulations.devices.client_side import ClientSide
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.log import Log
from fednews.simulations.methods.method import Readers


class InProcess:
    """Reaches simulated devices by calling them."""

    deployed = False

    def __init__(self, simulated: SimulatedDevices) -> None:
        self.simulated = simulated
        self.readers = len(simulated.own)
        self.masked = simulated.config.masks
        self._identities = simulated.devices.identities() if self.masked else []

    @classmethod
    def of(cls, log: Log, config: Config) -> "InProcess":
        """Return the transport to a device for each of a log's readers."""
        return cls(SimulatedDevices(log, range(log.readers), config))

    def publish(self, publication: Publication) -> None:
        """Give the devices the catalogue's vectors, and the shape of the model."""
        simulated = self.simulated
        hardware = Hardware.choose(simulated.config.device, simulated.config.precision)
        simulated.clients = VirtualClients.on_held_vectors(simulated.log, publication, hardware)

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        """Give the devices a copy of the whole model."""
        simulated = self.simulated
        copy = recommender.copy()
        simulated.client_side = ClientSide(simulated.log, copy, simulated.config, encoded)

    def gather(self, query: Query, members: Readers) -> PlainSum:
        """Return the plain sum of these readers' answers."""
        return self.simulated.gather(query, members)

    def upload(self, request: UploadRequest) -> Uploaded:
        """Return what devices upload to a task."""
        return self.simulated.upload(request)

    def wait_for(self, round_: Round) -> None:
        """Return at once, because every device is always there."""

    def collect(self, round_: Round) -> Sequence[NoisySum | None]:
        """Return each cohort's noisy sum, or None for one that was abandoned."""
        if self.masked:
            return secure_sums(round_, self._identities, self.simulated.answer)
        simulated = self.simulated
        return unmasked_sums(round_, [simulated.clipped_sums(round_)], simulated.config.seed)
