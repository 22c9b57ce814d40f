"""Asking the server for candidates, in place of holding its whole catalogue."""

import os

import numpy as np
from numpy.typing import NDArray

from fednews.client.federation.connection import Connection
from fednews.client.federation.fixed_time import on_time
from fednews.client.feed.history import History
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import PublishedModel, store_manifest
from fednews.client.ledger.spending import DeviceLedger, period_start
from fednews.client.policy import Policy
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.interests import MAX_RECALLED, describe, query_mechanism
from fednews.shared.privacy.accounting import Budget
from fednews.shared.privacy.randomness import Randomness
from fednews.shared.storage.database import Database

MAX_QUERY = 4096  # values


def recall(
    store: Database,
    policy: Policy,
    connection: Connection,
    published: PublishedModel,
    personal: bool,
) -> bytes:
    """Send one query, store the answer, and return the name of a manifest that lists it.

    Unless `personal`, no click is read: the query is noise alone, and costs nothing.
    """
    terms = published.interests
    catalogue = published.catalogue
    assert terms
    assert policy.recall_epsilon
    basis = _basis(terms, catalogue.dim)
    length = len(basis) * terms.vectors
    mechanism = query_mechanism(Budget(policy.recall_epsilon, policy.delta), length)
    since = period_start(policy)

    def compute(stop: Stop) -> NDArray[np.float32]:
        with store.reading() as db:
            stop.watch(db)
            clicks = History.for_upload(db, policy, since).clicks(published.model.shape.history)
            kept = published.kept(db)
        history = catalogue.gather(clicks, len(clicks), kept)
        with np.errstate(all="ignore"):
            return describe(history.content(), basis, terms.vectors).reshape(length)

    vector = None
    if personal:
        with store.writing() as db:
            ledger = DeviceLedger(db, policy, since)
            is_paid_for = ledger.charge(mechanism, os.urandom(16), is_recall=True)
        vector = on_time(compute, policy.compute_seconds, connection.closed)
        if not is_paid_for:
            vector = None
    if vector is None:
        vector = np.zeros(length, np.float32)
    query = mechanism.privatise(vector, Randomness()).astype("<i4").tobytes()
    answer = connection.recall(pb.Query(weights=query))
    if answer.articles > MAX_RECALLED:
        raise RefusalError(f"the server sent over {MAX_RECALLED:,} articles")
    return store_manifest(store, terms, answer)


def _basis(terms: pb.Interests, dim: int) -> NDArray[np.float32]:
    """Return the server's basis of interests, [count, dim], if a query over it is not too long."""
    count, rest = divmod(len(terms.basis), 4 * dim)
    if rest or not 0 < count * terms.vectors <= MAX_QUERY:
        raise RefusalError("the server's basis of interests has a shape that is not allowed")
    return np.frombuffer(terms.basis, "<f4").reshape(count, -1)
