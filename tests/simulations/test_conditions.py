"""Who is online, who drops out, who is slow, and who meets whom in a round."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import spearmanr

from fednews.shared.errors import InputError
from fednews.simulations.conditions.attendance import Attendance
from fednews.simulations.conditions.readers import activity, favourite_categories
from fednews.simulations.config import Config
from fednews.simulations.devices.simulated_devices import SimulatedDevices
from fednews.simulations.mind import read_split
from fednews.simulations.simulation import simulate
from scenes import exact, make_plan


@pytest.fixture(scope="module")
def log(data):
    return read_split(data / "train")


@pytest.fixture
def asked(monkeypatch):
    """The readers whose gradients each round of `private` summed."""
    rounds, original = {}, SimulatedDevices._clipped_sum

    def noted(devices, query, members, clip):
        rounds.setdefault(query.number, []).extend(members.tolist())
        return original(devices, query, members, clip)

    monkeypatch.setattr(SimulatedDevices, "_clipped_sum", noted)
    return rounds


def run(data, encoder, folder, **options):
    return simulate(data, folder, exact(encoder, **{"trending_share": 0, "seed": 0} | options))


def test_activity_and_taste_are_those_of_the_file(data, log):
    lines = [
        line.split("\t") for line in (data / "train" / "behaviors.tsv").read_text().splitlines()
    ]
    category = dict(zip(log.articles.ids, log.articles.categories, strict=True))
    names = sorted(set(category.values()))
    clicks, tastes = activity(log), favourite_categories(log)
    for place, reader in enumerate(log.reader_ids[:40]):
        own = [line for line in lines if line[1] == reader]
        history = own[0][3].split()
        assert clicks[place] == len(history) + sum(line[4].count("-1") for line in own)
        counts = Counter(category[article] for article in history)
        assert (
            counts[names[tastes[place]]] == max(counts.values()) if history else tastes[place] < 0
        )


def test_a_round_has_only_those_who_read_in_its_part_of_the_log(
    data, encoder, tmp_path, log, asked
):
    report = run(data, encoder, tmp_path, attendance="log", rounds=3, min_cohort=10)
    edges = np.linspace(log.seconds.min(), log.seconds.max() + 1, 4)
    for number in range(3):
        online = log.reader[(edges[number] <= log.seconds) & (log.seconds < edges[number + 1])]
        assert sorted(asked[number]) == sorted(set(online.tolist()))
        assert 10 < len(asked[number]) < log.readers
    assert "who was online in which round" in report["privacy"]["conditional_on"]


def test_rounds_that_too_few_attend_are_abandoned(data, encoder, tmp_path):
    with pytest.raises(InputError, match="too few were online"):
        run(data, encoder, tmp_path, attendance="log", rounds=8, min_cohort=290)


@pytest.mark.parametrize("attendance", ["always", "log"])
def test_chosen_readers_never_pass_their_cap(log, attendance):
    config = Config(attendance=attendance, cohorts_by="taste", rounds=8, max_participations=2)
    plan = make_plan(log.readers, max_participations=2)
    rounds = [Attendance(config, log.readers, log).members(n, plan) for n in range(8)]
    assert np.bincount(np.concatenate(rounds)).max() == 2
    assert max(map(len, rounds)) == plan.readers_per_round


@pytest.mark.parametrize(("by", "trait"), [("taste", favourite_categories), ("activity", activity)])
def test_the_readers_of_a_round_are_alike(data, encoder, tmp_path, log, asked, by, trait):
    def kinds(rounds):
        return np.mean([len(set(trait(log)[readers])) for readers in rounds])

    report = run(data, encoder, tmp_path, cohorts_by=by, rounds=6, max_participations=1)
    assert by in report["privacy"]["conditional_on"]
    sampled, mixed = (
        [Attendance(Config(cohorts_by=way), log.readers, log).sample(n, 50) for n in range(6)]
        for way in (by, "chance")
    )
    assert max(kinds(asked.values()), kinds(sampled)) < 0.6 * kinds(mixed)


def test_light_readers_drop_out_more_and_the_mean_is_as_asked(log):
    config = Config(dropout_rate=0.2, dropout_by="activity", seed=0)
    devices = SimulatedDevices(log, range(log.readers), config)
    lost = np.mean([np.isfinite(devices._stages_answered(n)) for n in range(200)], axis=0)
    assert lost.mean() == pytest.approx(0.2, abs=0.01)
    assert spearmanr(lost, activity(log)).statistic < -0.9


def test_the_same_stragglers_miss_every_round(data, encoder, tmp_path, log, asked):
    run(data, encoder, tmp_path, stragglers=0.1, rounds=2)
    assert asked[0] == asked[1]
    assert len(asked[0]) == 0.9 * log.readers
    with pytest.raises(InputError, match=r"With stragglers at 0\.5, raise tolerated_dropouts"):
        run(data, encoder, tmp_path / "many", stragglers=0.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cohorts_by": "taste"}, "a round takes every reader"),
        ({"cohorts_by": "taste", "method": "central-dp"}, "drawn at random"),
        ({"stragglers": 0.1, "method": "central"}, "trains on no clients"),
        ({"dropout_by": "activity"}, "dropout_rate is 0"),
    ],
)
def test_a_condition_that_would_change_nothing_is_refused(data, encoder, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        run(data, encoder, tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())
