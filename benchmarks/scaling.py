"""Seconds and peak memory of whole commands, for ever more generated readers.

Each log also has a reader with 5,000 impressions, and an impression with 1,000 candidates.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from fednews.server.hardware import Hardware
from fednews.server.text.encoder import TextEncoder
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.generator import generate
from support import FEDNEWS, simulator


def prepare(data, readers):
    if not data.exists():
        generate(data, readers)
        for path in data.glob("*/behaviors.tsv"):
            with path.open() as file:
                _, _, *fields = file.readline().rstrip("\n").split("\t")
            wide = " ".join(f"N{i}-{int(i == 1)}" for i in range(1, 1001))
            with path.open("a") as file:
                file.writelines(
                    "\t".join([str(10**9 + i), "U0", *fields]) + "\n" for i in range(5000)
                )
                file.write("\t".join([str(2 * 10**9), "U0", *fields[:2], wide]) + "\n")
    TextEncoder(Config().encoder, 0, Hardware.choose()).frozen(Dataset(data).dev.articles.titles)


def timed(*words):
    start = time.perf_counter()
    process = subprocess.Popen(
        [FEDNEWS, *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"fednews {words[0]} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 10**6:.1f} GB"


def rounds(run):
    return f"rounds {json.loads((run / 'run.json').read_text())['cost']['train_seconds']:.1f} s"


def simulated(data, run, *flags):
    return f"{timed('simulate', '--data', data, '--out', run, *flags)}, {rounds(run)}"


def through_flower(data, scratch):
    with simulator(scratch / "home") as flower:
        start, output = time.perf_counter(), flower.run(data=data, out=scratch / "flower")
        if "Run written to" not in output:
            raise SystemExit(output)
        return f"{time.perf_counter() - start:.1f} s, {rounds(scratch / 'flower')}"


def commands(data, scratch):
    run, dev = scratch / "run", ["--data", data / "dev"]
    methods = {
        method: partial(simulated, data, scratch / method, "--method", method)
        for method in ("local", "central-dp", "central")
    }
    quick = ["--data", data, "--out", scratch / "report", "--preset", "quick", "--seeds", 1]
    return {
        "simulate": partial(simulated, data, run),
        "evaluate": partial(timed, "evaluate", run, *dev),
        "replay": partial(timed, "evaluate", run, *dev, "--protocol", "replay"),
        "predict": partial(timed, "predict", run, *dev, "--out", scratch / "ranks.txt"),
        **methods,
        "flower": partial(through_flower, data, scratch),
        "report": partial(timed, "benchmark", *quick),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", type=int, nargs="*", default=[500, 5000, 50_000, 1_000_000])
    parser.add_argument("--keep", type=Path, help="a folder for the generated logs")
    parser.add_argument("--only", nargs="+", choices=commands(Path(), Path()))
    args = parser.parse_args()
    print("--help:", timed("--help").partition(",")[0])
    for readers in args.readers:
        with tempfile.TemporaryDirectory() as scratch:
            prepare(data := (args.keep or Path(scratch)).resolve() / f"data-{readers}", readers)
            for name, command in commands(data, Path(scratch)).items():
                if name in (args.only or [name]):
                    print(f"{readers:,} readers, {name}: {command()}", flush=True)


if __name__ == "__main__":
    main()
