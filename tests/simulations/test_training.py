import math

import numpy as np
import pytest
from safetensors.torch import load_file

from fednews.shared.protocol.rounds import Query, Round
from fednews.simulations.config import Config
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.evaluation import evaluate
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_split
from fednews.simulations.schedule import groups_by_round, sized_for, training_plan
from fednews.simulations.simulation import simulate
from scenes import Scene, exact, trained_weights, without_clicks


@pytest.mark.parametrize(
    ("options", "full_noises"),
    [({}, 1 / 0.7), ({"max_cohort": 100}, 3 / 0.7), ({"method": "local"}, 300)],
)
def test_the_noise_in_the_sums_is_the_plans_with_its_surplus(data, encoder, options, full_noises):
    scene = Scene.of(
        read_split(data / "train"),
        exact(encoder, seed=0, directions=20, trending_share=0, **options),
    )
    plan, weights = scene.config.plan(300, scene.learner.length), scene.learner.device_weights()
    transport = InProcess.of(scene.log, scene.config)
    transport.publish(scene.learner.publication)
    signal = scene.clients().clipped_sum(weights, scene.everyone, plan.clip)
    [mechanism] = plan.mechanisms.values()
    noise = [
        sum(
            part.total
            for part in transport.collect(
                Round(Query.for_gradient(number, weights), plan.cohorts(number))
            )
        )
        - signal * mechanism.scale
        for number in range(plan.rounds)
    ]
    measured = np.std(noise) / mechanism.sensitivity
    assert measured == pytest.approx(plan.noise_multiplier * math.sqrt(full_noises), rel=0.03)
    assert np.abs(np.corrcoef(noise) - np.eye(plan.rounds)).max() < 0.1
    spent = transport.collect(Round(Query.for_gradient(plan.rounds, weights), plan.cohorts(0)))
    assert not any(part.devices or part.total.any() for part in spent)


def test_nothing_but_the_weights_and_scores_depends_on_clicks(data, encoder, tmp_path):
    config, runs = exact(encoder, seed=0), [tmp_path / "a", tmp_path / "b"]
    folders = [data, without_clicks(data, tmp_path / "data")]
    reports = [simulate(folder, run, config) for folder, run in zip(folders, runs, strict=True)]
    for report in reports:
        del report["metrics"], report["replay"], report["data"], report["cost"]["train_seconds"]
    assert reports[0] == reports[1]
    first, second = (load_file(run / "weights.safetensors") for run in runs)
    changed = {name for name in first if not first[name].equal(second[name])}
    assert changed == {name for name in first if name.startswith(("user", "news.head"))}


def test_a_large_roster_gets_more_rounds_and_no_reader_more_turns(
    data, encoder, tmp_path, monkeypatch
):
    sized = sized_for(Config(), 50_000)
    plan = training_plan(sized, 50_000, 200)
    members = [np.concatenate([c.members for c in plan.cohorts(n)]) for n in range(plan.rounds)]
    assert (plan.rounds, set(np.bincount(np.concatenate(members)))) == (64, {4})
    assert np.array_equal(members[3], members[3 + 16])
    groups = groups_by_round(sized_for(Config(), 10**6), 10**6)
    assert groups[:13] == (0, 1, 2) * 4 + (3,)
    assert np.bincount(groups).tolist() == [4] * 32
    assert plan.epsilon <= 2
    assert sized_for(Config(rounds=4), 50_000).rounds == sized_for(Config(), 5000).rounds == 4

    monkeypatch.setattr("fednews.simulations.schedule.GROUP_READERS", 70)
    report = simulate(data, tmp_path / "a", exact(encoder, seed=0))
    assert (report["rounds"], report["cost"]["client_updates"]) == (16, 4 * 300)
    simulate(data, tmp_path / "b", Config.resolve(tmp_path / "a" / "config.toml"))
    assert np.array_equal(trained_weights(tmp_path / "a"), trained_weights(tmp_path / "b"))


def test_only_a_seed_repeats_the_noise(data, encoder, tmp_path):
    def weights(name, seed):
        assert simulate(data, tmp_path / name, exact(encoder, seed=seed, rounds=2))["seeded"] == (
            seed is not None
        )
        return trained_weights(tmp_path / name)

    assert np.array_equal(weights("a", 5), weights("b", 5))
    assert not np.allclose(weights("c", None), weights("d", None), atol=1e-3)


@pytest.mark.parametrize("method", ["private", "central"])
def test_trained_encoder_layers_are_saved_and_scored_again(data, encoder, tmp_path, method):
    config = exact(encoder, method=method, encoder_layers=1, encoder_learning_rate=0.01)
    report = simulate(data, tmp_path, config)
    name = "output.dense.weight"
    trained = load_file(tmp_path / "weights.safetensors")[f"news.upper.layers.0.{name}"]
    assert not trained.allclose(
        load_file(f"{encoder}/model.safetensors")[f"encoder.layer.2.{name}"], atol=1e-3
    )
    assert evaluate(tmp_path, data / "dev")["auc"] == pytest.approx(
        report["metrics"]["auc"], abs=1e-4
    )


def test_holdout_scores_the_last_training_day_and_never_opens_dev(data, encoder, tmp_path):
    (tmp_path / "train").symlink_to(data / "train")
    report = simulate(tmp_path, tmp_path / "run", exact(encoder, holdout=True, rounds=1))
    lines = (data / "train" / "behaviors.tsv").read_text().splitlines()
    assert report["metrics"]["impressions"] == sum("3/8/2024" in line for line in lines)
    assert report["readers"] == len({line.split()[1] for line in lines if "3/8/2024" not in line})


def test_on_generated_data_training_the_news_model_beats_freezing_it(tmp_path):
    generate(tmp_path / "data", readers=3000)

    def run(name, **options):
        return simulate(tmp_path / "data", tmp_path / name, Config(seed=0, **options))

    trained, frozen = run("trained"), run("frozen", train_news=False)
    assert trained["privacy"]["epsilon"] <= 2
    assert trained["metrics"]["auc"] > frozen["metrics"]["auc"] + 0.03
    assert frozen["metrics"]["auc"] > frozen["floor"]["auc"] + 0.005
    assert run("central", method="central")["metrics"]["auc"] > trained["floor"]["auc"] + 0.05
