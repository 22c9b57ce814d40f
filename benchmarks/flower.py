"""Client updates a second through `flwr run`: many clients on each node, against one on each."""

import argparse
import json
import tempfile
from pathlib import Path

from fednews.simulations.config import Config
from fednews.simulations.generator import generate
from fednews.simulations.simulation import simulate
from support import simulator
from timing import show


def rate(report):
    return round(report["cost"]["client_updates"] / report["cost"]["train_seconds"], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", type=int, default=10_000)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, simulator(Path(folder, "home")) as flower:

        def through_flower(readers, nodes):
            data, out = Path(folder, f"data-{nodes}"), Path(folder, f"run-{nodes}")
            generate(data, readers)
            output = flower.run(nodes, data=data, out=out, grow=False)
            if not out.exists():
                raise SystemExit(output)
            return rate(json.loads((out / "run.json").read_text()))

        # Flower is at its fastest for each client when there are few nodes.
        hosted, single = through_flower(args.readers, 2), through_flower(100, 100)
        in_process = rate(simulate(Path(folder, "data-2"), Path(folder, "run"), Config(grow=False)))
    result = {
        "updates_per_second": hosted,
        "one_node_for_each_client": single,
        "ratio": round(hosted / single),
        "in_process": in_process,
    }
    show(result, args.json)


if __name__ == "__main__":
    main()
