"""Private recall, through the SDK and the gateway."""

import math
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest

from fednews.client import InputError, RefusalError
from fednews.server.service import articles
from fednews.shared.gateway import interests
from fednews.shared.privacy.accounting import Budget
from gateway_scenes import EXACT, POLICY, device, vector_of
from local_flower import wait_until
from local_gateway import serving


def queries_of(client):
    """Note each query as it leaves, with the recalls that were on disk by then."""
    send, noted = client._connection.recall, []

    def recall(query):
        noted.append((np.frombuffer(query.weights, "<i4"), client.budget.recalls))
        return send(query)

    client._connection.recall = recall
    return noted


def test_it_is_off_unless_the_app_and_the_operator_both_want_it(state):
    with serving(state.folder) as address:
        with pytest.raises(InputError, match="recall_epsilon"):
            device(state, address).recall()
        with pytest.raises(RefusalError, match="does not offer recall"):
            device(state, address, policy=replace(POLICY, recall_epsilon=1)).recall()


def test_a_device_holds_only_what_it_recalled_and_its_interests_steer_the_next(state):
    with serving(state.folder, recall=True) as address:
        client = device(state, address, policy=replace(EXACT, recall_epsilon=math.inf))
        client.sync()
        assert client.recommend() == []
        client.recall(personal=False)
        first = client.recommend(1000)
        assert (len(client._current().catalogue.newest), client.budget.recalls) == (400, 0)
        client.record(first[:5], first[:1])
        client.record(first[5:9], first[5:6])
        before = vector_of(client)
        client.recall()
        np.testing.assert_array_equal(vector_of(client), before)  # it can still train

        whole = device(state, address, "whole")
        whole.sync()
        whole.record(client.clicks, client.clicks)
        recalled = client.recommend(1000)
        exact = whole.recommend(100, diversity=0, among=10_000)
        assert len({a.title for a in exact} & {a.title for a in recalled}) > 35  # 15 by chance

        articles.retire(state, [article.id for article in recalled])
        wait_until(
            lambda: (
                client.recall(personal=False) or not set(client.recommend(1000)) & set(recalled)
            ),
            60,
            "others",
        )


def test_every_query_has_one_size_and_the_noise_and_charge_of_its_epsilon(state):
    policy = replace(POLICY, epsilon=5, recall_epsilon=2)
    with serving(state.folder, recall=True) as address:
        empty, busy = (device(state, address, name, policy) for name in ("empty", "busy"))
        busy.recall(personal=False)
        busy.record(feed := busy.recommend(60), feed[:40])
        noted = {client: queries_of(client) for client in (empty, busy)}
        for client in noted:
            with pytest.raises(RefusalError, match="over the privacy budget"):  # noqa: PT012
                for _ in range(20):
                    client.recall()
    count = len(noted[empty])
    for client, queries in noted.items():
        assert [(len(query), charged) for query, charged in queries] == [
            (120, i + 1) for i in range(count)
        ]
        assert (client.budget.recalls, client.budget.rounds) == (count, 0)
    sensitivity = interests.query_mechanism(Budget(2, 1e-6), 120).sensitivity
    multiplier = np.std([query for query, _ in noted[empty]]) / sensitivity
    accountant = dp_accounting.pld.PLDAccountant().compose(
        dp_accounting.GaussianDpEvent(multiplier), count
    )
    assert 0.8 < accountant.get_epsilon(1e-6) / empty.budget.spent < 1.08
