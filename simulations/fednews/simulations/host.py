"""Simulated devices' answers to a round."""

from dataclasses import dataclass

import numpy as np

from fednews.client.ledger import Ledger
from fednews.server.hardware import Hardware
from fednews.shared.plan import Cohort
from fednews.shared.randomness import Randomness
from fednews.shared.rounds import NoisySum, Publication, Round
from fednews.simulations.config import Config
from fednews.simulations.log import Log
from fednews.simulations.virtual_clients import VirtualClients


@dataclass(frozen=True)
class Host:
    """Skips the masks, which would cancel, and draws all its devices' noise shares at once."""

    clients: VirtualClients
    ledger: Ledger
    seed: int | None
    first_reader: int = 0  # the reader of `clients` that the ledger and the rounds call 0

    def collect(self, round_: Round) -> list[NoisySum]:
        return [self._answer(round_, i, cohort) for i, cohort in enumerate(round_.cohorts)]

    def _answer(self, round_: Round, index: int, cohort: Cohort) -> NoisySum:
        readers = self.first_reader + self.ledger.charge(cohort.members, cohort.mechanism)
        total = self.clients.clipped_sum(round_.weights, readers, cohort.mechanism.clip)
        noise = Randomness.for_simulation(self.seed, round_.number, index, self.first_reader)
        return NoisySum(cohort.mechanism.privatise_sum(total, len(readers), noise), len(readers))


class InProcess:
    """The transport with one host, which has the whole roster."""

    def __init__(self, log: Log, config: Config, hardware: Hardware) -> None:
        self.readers = log.readers
        self._log, self._seed, self._hardware = log, config.seed, hardware
        self._ledger = Ledger(config.budget, np.zeros(log.readers))

    def publish(self, publication: Publication) -> None:
        clients = VirtualClients(self._log, publication, self._hardware)
        self._host = Host(clients, self._ledger, self._seed)

    def collect(self, round_: Round) -> list[NoisySum]:
        return self._host.collect(round_)
