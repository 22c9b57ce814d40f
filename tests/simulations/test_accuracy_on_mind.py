import re
from pathlib import Path

from fednews.simulations.config import Config
from fednews.simulations.simulation import simulate


def test_private_training_beats_the_floor_on_real_mind(mind, tmp_path):
    """On the last training day, so that keeping this test green never tunes on dev."""
    # Only the last 8 clicks, and the articles that are then named: encoding all takes minutes.
    (train := tmp_path / "train").mkdir()
    rows = [
        line.split("\t") for line in (mind / "train" / "behaviors.tsv").read_text().splitlines()
    ]
    text = "".join(
        "\t".join([*row[:3], " ".join(row[3].split()[-8:]), row[4]]) + "\n" for row in rows
    )
    named = set(re.findall(r"N\d+", text))
    articles = (mind / "train" / "news.tsv").read_text("utf-8").split("\n")
    (train / "behaviors.tsv").write_text(text)
    (train / "news.tsv").write_text(
        "\n".join(a for a in articles if a.split("\t")[0] in named), "utf-8"
    )
    report = simulate(tmp_path, tmp_path / "run", Config(seed=0, holdout=True))
    assert report["floor"]["auc"] > 0.6
    assert report["metrics"]["auc"] > report["floor"]["auc"] + 0.01
    assert report["replay"]["contributions"] > 900
    example = f"{Path(__file__).parents[2]}/examples/own_model.py:MODEL"
    config = Config(seed=0, holdout=True, model=example)
    own = simulate(tmp_path, tmp_path / "own", config)
    assert own["metrics"]["auc"] > own["floor"]["auc"] + 0.005
