"""Every method and every model on one data folder, as a Markdown table. One seed each."""

import argparse
import tempfile
from pathlib import Path

from fednews.server.config.presets import MODELS
from fednews.simulations.cli.display import METRICS
from fednews.simulations.config import Config
from fednews.simulations.simulation import simulate

# Each differs from its preset only so that two cores can finish the table.
FROZEN = {"encoder": Config().encoder, "encoder_layers": 0}
RUNS = [
    *(("central", model, FROZEN | {"epochs": 1}) for model in MODELS),
    ("private", "timely", {}),
    ("local", "timely", {}),
    ("central-dp", "timely", {}),
    ("fedrec", "fedrec", {"rounds": 10}),
    ("efficient-fedrec", "plm-nr", FROZEN | {"rounds": 100}),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", type=int, nargs="*", help="only these, counted from 0")
    args = parser.parse_args()
    for method, model, options in [RUNS[row] for row in args.rows] or RUNS:
        with tempfile.TemporaryDirectory() as out:
            report = simulate(args.data, out, Config(method=method, model=model, seed=0, **options))
        metrics, epsilon, cost = report["metrics"], report["privacy"]["epsilon"], report["cost"]
        cells = [f"`{method}`", f"`{model}`"]
        cells += [f"{100 * metrics[name]:.1f}" for name in METRICS if name != "f1"]
        cells += [f"{metrics[name]:.2f}" for name in ("diversity", "novelty", "coverage")]
        cells += ["none" if epsilon is None else f"{epsilon:,.0f}"]
        per_round = cost["bytes_per_client_round"]
        once = f"{cost['bytes_per_reader'] / 1000:.1f}, once"
        cells += [f"{per_round / 1000:,.0f}" if per_round else once, f"{cost['train_seconds']:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
