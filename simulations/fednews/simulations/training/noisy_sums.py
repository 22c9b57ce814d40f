"""Asking simulated devices for a noisy sum, by either way to aggregate, and with any attackers."""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fednews.server.training.pooled_sum import PooledSum
from fednews.server.training.sum_request import SumRequest
from fednews.shared.prio3 import field
from fednews.shared.privacy.plan import Plan
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.protocol.rounds import TRENDS, Query, Uploaded, UploadRequest
from fednews.shared.uploads import sums
from fednews.shared.uploads import uploads_pb2 as pb
from fednews.shared.uploads.mechanism import UploadMechanism
from fednews.shared.uploads.task import (
    HELPER_STATE_BYTES,
    TRAINING,
    TRENDING,
    VERIFY_KEY_BYTES,
    Task,
    key_hash,
)
from fednews.shared.uploads.verification import MAX_BATCH, LeaderBatch, helper_verdicts
from fednews.simulations.config import Config
from fednews.simulations.devices.attackers import Aim, Attackers
from fednews.simulations.devices.transports import SimulatedTransport
from fednews.simulations.devices.uploading import as_uploaded
from fednews.simulations.methods.method import Readers


class NoisySums:
    """A simulation's aggregators: the server of cohorts, or else the leader and the helper.

    `aim` tells attackers which way to push a sum.
    """

    def __init__(self, transport: SimulatedTransport, config: Config, aim: Aim) -> None:
        self._transport = transport
        self._config = config
        self._attackers = Attackers(config.attackers, transport.readers, aim)

    def in_cohorts(self, query: Query, plan: Plan, groups: Iterable[Readers] | None) -> PooledSum:
        """Return the sum of these cohorts, or else of the readers whose turn it is."""
        request = SumRequest(query, plan)
        round_ = request.round(groups)
        pooled = PooledSum.empty(query.length)
        for cohort, answer in zip(round_.cohorts, self._transport.collect(round_), strict=True):
            pooled += request.read(cohort, self._attackers.poisoned(query, cohort, answer))
        return pooled

    def by_uploads(self, query: Query, mechanism: UploadMechanism, members: Readers) -> PooledSum:
        """Return the sum of one task. For trends there are no `members`: devices' timers decide."""
        draws = Randomness.for_simulation(self._config.seed, "task", query.number, query.step)
        verify_key = draws.bytes(VERIFY_KEY_BYTES)
        task = self._task(query, mechanism, verify_key)
        secret = X25519PrivateKey.generate()
        sealing_key = secret.public_key().public_bytes_raw() if self._config.proofs else b""

        is_attacker = self._attackers.among(members)
        request = UploadRequest(query, task, np.sort(members[~is_attacker]), sealing_key)
        honest = _verified(self._transport.upload(request), task, verify_key, secret)
        shares = honest
        lies = int(is_attacker.sum())
        if query.step == TRENDS:
            lies = self._attackers.count * self._config.trending.max_uploads
        if lies:
            seen = task.vector(sums.combine(*honest, mechanism))
            worst = self._attackers.worst_integers(query, task, seen)
            uploaded = as_uploaded(task, worst[None], sealing_key, times=lies)
            shares = _verified(uploaded, task, verify_key, secret, start=honest)
        leader, helper = (sums.with_noise(share, mechanism, draws) for share in shares)
        return PooledSum.of_task(task, sums.combine(leader, helper, mechanism), leader.uploads)

    def _task(self, query: Query, mechanism: UploadMechanism, verify_key: bytes) -> Task:
        is_window = query.step == TRENDS
        return Task(
            kind=TRENDING if is_window else TRAINING,
            subject=query.digest if is_window else bytes(32),  # a simulation publishes no file
            mechanism=mechanism,
            opens=query.number,
            closes=query.number + (self._config.trending.window if is_window else 1),
            key_hash=key_hash(verify_key),
            helper_state=bytes(HELPER_STATE_BYTES),
        )


def _verified(
    uploaded: Uploaded,
    task: Task,
    verify_key: bytes,
    secret: X25519PrivateKey,
    start: tuple[pb.SumShare, pb.SumShare] | None = None,
) -> tuple[pb.SumShare, pb.SumShare]:
    """Return the leader's and the helper's shares of a sum, with these uploads added to `start`."""
    mechanism = task.mechanism
    leader, helper = start or (sums.empty_share(mechanism), sums.empty_share(mechanism))
    # Uploads that skipped the shares go into the leader's whole.
    plain = field.from_integers(uploaded.total + uploaded.count * mechanism.reach)
    elements = field.add(field.decode(leader.elements, mechanism.length), plain)
    count = leader.uploads + uploaded.count
    leader = pb.SumShare(elements=field.encode(elements), uploads=count, checksum=leader.checksum)
    helper = pb.SumShare(elements=helper.elements, uploads=count, checksum=helper.checksum)

    secrets = {secret.public_key().public_bytes_raw(): secret}
    for first in range(0, len(uploaded.uploads), MAX_BATCH):
        batch = LeaderBatch(task, verify_key, uploaded.uploads[first : first + MAX_BATCH])
        verdicts = helper_verdicts(task, verify_key, batch.request.items, secrets)
        messages = [verdicts[item.nonce].message for item in batch.request.items]
        leader = sums.with_uploads(leader, batch.accepted(pb.Verdicts(messages=messages)))
        passed = {nonce: each.share for nonce, each in verdicts.items() if each.share is not None}
        helper = sums.with_uploads(helper, passed)
    return leader, helper
