"""The attacks on uploads, by an aggregator that takes its own noise back out of each sum."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fednews.client.ledger.in_memory import Ledger
from fednews.shared.prio3 import field
from fednews.shared.prio3.sum_vec import HELPER, LEADER
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.uploads import sums
from fednews.shared.uploads.mechanism import Integers, UploadMechanism
from fednews.shared.uploads.task import HELPER_STATE_BYTES, TRAINING, Task
from fednews.simulations.auditing.canary import CANARY_CLIPS, LENGTH, Floats, Release
from fednews.simulations.config import Config

_CANARY = np.zeros(1, np.int64)  # the ledger's one reader
# More than any ledger should allow, as a multiple of the plan's turns.
_OFFERS = 6


def attacks(config: Config) -> dict[str, list[Release]]:
    """Return the sums that the canary's ledger lets it into, by the name of each attack.

    The leader asks for uploads at any pace, so only the ledger stops the canary.
    """
    training = config.task_plan(config.rounds, LENGTH)
    other = (
        replace(config.trending_task_plan(), length=LENGTH) if config.trending_share else training
    )
    offers = _OFFERS * other.max_participations
    one_each = [(training.mechanism, 1)] * config.cap + [(other.mechanism, 1)] * offers
    all_in_one = [(other.mechanism, offers)]
    return {
        "the leader subtracts its noise": list(_releases(config, one_each, LEADER)),
        "the helper subtracts its noise": list(_releases(config, one_each, HELPER)),
        "many aligned uploads go to one task": list(_releases(config, all_in_one, LEADER)),
    }


def _releases(
    config: Config, tasks: Iterable[tuple[UploadMechanism, int]], attacker: int
) -> Iterator[Release]:
    """Have the canary send a huge vector to each task, as often as the task says."""
    ledger = Ledger(config.budget, 1)
    for number, (mechanism, uploads) in enumerate(tasks):
        task = Task(
            kind=TRAINING,
            subject=bytes(32),
            mechanism=mechanism,
            opens=number,
            closes=number + 1,
            key_hash=bytes(32),
            helper_state=bytes(HELPER_STATE_BYTES),
        )
        draws = Randomness.for_simulation(config.seed, "audit", number, uploads, attacker)
        huge = np.full((1, LENGTH), CANARY_CLIPS * mechanism.clip)
        in_task = np.zeros(1)
        sent = np.zeros(LENGTH, np.int64)
        for _ in range(uploads):
            charges = ledger.charge_uploads(_CANARY, mechanism, task.integers(huge, draws), in_task)
            in_task = charges.in_task
            sent += charges.integers[0]
        if sent.any():
            yield Release(1, partial(_observe, mechanism, sent, attacker, draws))


def _observe(
    mechanism: UploadMechanism,
    sent: Integers,
    attacker: int,
    draws: Randomness,
    present: bool,
    trials: int,
) -> Floats:
    """Return the log of the likelihood ratio, to an attacker who knows what the canary would send.

    All the trials lie side by side in one long sum.
    """
    side_by_side = replace(mechanism, length=trials * LENGTH)
    carried = field.from_integers(np.tile(sent * present, trials) + mechanism.reach)
    mask = np.frombuffer(draws.bytes(8 * len(carried)), "<u8") % np.uint64(field.MODULUS)
    empty = sums.empty_share(side_by_side)
    shares = [
        sums.with_uploads(empty, {b"": each}) for each in (field.subtract(carried, mask), mask)
    ]
    honest = HELPER if attacker == LEADER else LEADER
    shares[honest] = sums.with_noise(shares[honest], side_by_side, draws)
    totals = sums.combine(shares[LEADER], shares[HELPER], side_by_side).reshape(trials, LENGTH)
    return np.asarray(totals @ sent / mechanism.variance)[None]
