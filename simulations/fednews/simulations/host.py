"""A host answers rounds for a stretch of the roster. One that has it all is a transport."""

from dataclasses import dataclass, field

from fednews.client.ledger import Ledger
from fednews.server.hardware import Hardware
from fednews.shared.plan import Cohort
from fednews.shared.randomness import Randomness
from fednews.shared.rounds import NoisySum, Publication, Round
from fednews.simulations.log import Log
from fednews.simulations.virtual_clients import VirtualClients


@dataclass
class Host:
    """Skips the masks, which would cancel, and draws all its devices' noise shares at once."""

    log: Log
    ledger: Ledger
    hardware: Hardware
    seed: int | None
    first_reader: int = 0  # where this host's readers start on the roster
    _clients: VirtualClients = field(init=False)

    @property
    def readers(self) -> int:
        return self.log.readers

    def publish(self, publication: Publication) -> None:
        self._clients = VirtualClients(self.log, publication, self.hardware)

    def collect(self, round_: Round) -> list[NoisySum]:
        return [self._answer(round_, i, cohort) for i, cohort in enumerate(round_.cohorts)]

    def _answer(self, round_: Round, index: int, cohort: Cohort) -> NoisySum:
        members = cohort.members - self.first_reader
        own = members[(members >= 0) & (members < self.readers)]
        readers = self.ledger.charge(own, cohort.mechanism)
        total = self._clients.clipped_sum(round_.weights, readers, cohort.mechanism.clip)
        noise = Randomness.for_simulation(self.seed, round_.number, index, self.first_reader)
        return NoisySum(cohort.mechanism.privatise_sum(total, len(readers), noise), len(readers))
