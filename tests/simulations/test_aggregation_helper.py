"""Training by one-shot uploads in the harness, and attackers under both ways to aggregate."""

import json
import math

import numpy as np
import pytest

from fednews.client.ledger import in_memory, upload_filter
from fednews.shared.protocol.rounds import Query
from fednews.shared.uploads import sums
from fednews.simulations.audit import audit
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from scenes import emptied, exact, started


@pytest.fixture(scope="module")
def log(data):
    return Dataset(data).training


def first_sum(log, encoder, **options):
    method, server = started(log, exact(encoder, **{"aggregation": "helper", "seed": 0} | options))
    method.wait_for_round(server, 0)
    return server.noisy_sum(method.query, method.plan), method, server


def test_real_shares_and_proofs_give_the_same_sum(log, encoder):
    skipped, real = (
        first_sum(log, encoder, proofs=each, attackers=0.01)[0] for each in (False, True)
    )
    assert real.devices == skipped.devices == log.readers
    assert np.array_equal(real.total, skipped.total)


def test_uploads_add_up_to_the_cohorts_sum_with_a_count_of_who_had_data(log, encoder):
    log = emptied(emptied(log, 0), 1)
    pooled, method, _ = first_sum(log, encoder, epsilon=math.inf)
    exactly = first_sum(log, encoder, epsilon=math.inf, aggregation="cohort")[0]
    gradients = pooled.without_counters(method.config)
    assert gradients.devices == pytest.approx(log.readers - 2, abs=8)
    assert np.linalg.norm(gradients.total - exactly.total) < 0.15 * np.linalg.norm(exactly.total)


def test_a_sum_carries_two_whole_noises_and_spent_devices_send_zeros(log, encoder):
    _, method, server = first_sum(log, encoder, trending_share=0, rounds=1)
    mechanism, weights = method.plan.mechanism, method.query.weights
    server.transport.simulated.ledger.spent[:, 0] = server.config.budget.renyi_limit
    totals = []
    for number in range(1, 30):
        pooled = server.noisy_sum(
            Query.for_gradient(number, weights, 3), method.plan, [np.arange(9)]
        )
        assert pooled.devices == 9
        totals.append(pooled.total * mechanism.scale)
    assert np.var(totals) == pytest.approx(2 * mechanism.variance, rel=0.07)
    assert abs(np.mean(totals, 0)[-3]) < 4 * math.sqrt(2 * mechanism.variance / 29)


@pytest.mark.parametrize(
    ("aggregation", "least", "most"), [("helper", 2, 4.3), ("cohort", 99, 500)]
)
def test_one_attacker_counts_for_three_clips_with_a_helper_and_for_all_in_a_cohort(
    log, encoder, aggregation, least, most
):
    options = {"aggregation": aggregation, "epsilon": math.inf, "rounds": 1}
    honest, attacked = (first_sum(log, encoder, **options, attackers=s)[0] for s in (0, 1e-9))
    assert attacked.devices == honest.devices  # the server has noticed nothing
    push = attacked.total - honest.total
    assert least < np.linalg.norm(push) / 0.7 < most + 9 * (aggregation == "helper")
    assert -push @ honest.total / np.linalg.norm(honest.total) / 0.7 > least - 1


def test_the_audit_stays_under_the_claim_whoever_subtracts_their_noise():
    result = audit(Config(aggregation="helper", seed=0, trending_turns=4), trials=20_000)
    assert len(result["by_attack"]) == 3
    assert all(0.4 < bound < 2 for bound in result["by_attack"].values())


def test_the_audit_catches_a_ledger_that_charges_each_upload_alone(monkeypatch):
    def alone(budget, mechanism, integers, spent, in_task):
        return upload_filter.charge_uploads(budget, mechanism, integers, spent, 0 * in_task)

    monkeypatch.setattr(in_memory, "charge_uploads", alone)
    result = audit(Config(aggregation="helper", seed=0, trending_turns=8), trials=20_000)
    assert [bound > 2 for bound in result["by_attack"].values()] == [False, False, True]


def test_the_audit_catches_aggregators_that_each_add_only_a_part_of_the_noise(monkeypatch):
    skellam = sums.skellam
    monkeypatch.setattr(sums, "skellam", lambda *given: skellam(*given) // 5)
    assert audit(Config(aggregation="helper", seed=0, trending_turns=8), trials=20_000)["violated"]


def test_the_commands_take_a_helper_and_refuse_what_it_does_not_read(
    data, encoder, tmp_path, fednews
):
    plan = json.loads(fednews("budget", "--readers", 5000, "--aggregation", "helper", "--json"))
    assert plan["bytes_per_upload"] < 12_000
    assert "cohort" not in plan
    command = ["simulate", "--data", data, "--out", tmp_path, "--encoder", encoder]
    run = json.loads(fednews(*command, "--aggregation", "helper", "--json"))
    assert run["privacy"]["aggregation"] == run["replay"]["aggregation"] == "helper"
    assert 1.99 < run["privacy"]["epsilon"] <= 2
    for flags, cause in [
        (["--aggregation", "helper", "--masks"], "has no cohorts"),
        (["--aggregation", "helper", "--min-cohort", 9], "has no cohorts"),
        (["--aggregation", "helper", "--method", "local"], "takes no helper"),
        (["--aggregation", "helper", "--method", "fedrec"], "fedrec does not read it"),
        (["--proofs"], "has no one-shot uploads"),
        (["--linger", 5], "availability is always"),
        (["--attackers", 0.1, "--method", "fedrec"], "asks for none"),
    ]:
        assert cause in fednews(*command, "--overwrite", *flags, status=2)
