"""Reading a log of MINDlarge's size, beside pandas with Python's split."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def with_pandas(split):
    import pandas as pd

    options = {"sep": "\t", "header": None, "quoting": 3, "keep_default_na": False}
    places = {id_: i for i, id_ in enumerate(pd.read_csv(split / "news.tsv", **options)[0])}
    rows = pd.read_csv(split / "behaviors.tsv", **options)
    pd.factorize(rows[1]), pd.to_datetime(rows[2], format="%m/%d/%Y %I:%M:%S %p")
    history = [[places[id_] for id_ in text.split()] for text in rows[3]]
    shown, clicked = [], []
    for text in rows[4]:
        tokens = text.split()
        shown.append([places[token[:-2]] for token in tokens])
        clicked.append([token[-1] == "1" for token in tokens])
    return sum(map(len, history + shown)), 0


def with_fednews(split):
    from fednews.simulations.data.dataset import Split
    from fednews.simulations.data.options import DataOptions

    log = Split(split, DataOptions(cache_log=True)).log
    lists = [
        array for rows in (log.history, log.candidates) for array in (rows.values, rows.lengths)
    ]
    arrays = [*lists, log.clicked, log.reader, log.time, log.impression_ids]
    return len(log.history.values) + len(log.candidates.values), sum(a.nbytes for a in arrays)


def write_log(folder, readers):
    """Generated readers have three impressions each and MINDlarge's 2.2, so some are left out."""
    from fednews.simulations.generator import generate

    if not (folder / "train").exists():
        generate(folder, readers)
    (split := folder / "large").mkdir(exist_ok=True)
    (split / "news.tsv").write_bytes((folder / "train" / "news.tsv").read_bytes())
    seen, draws = set(), np.random.default_rng(0)
    with (
        (folder / "train" / "behaviors.tsv").open() as whole,
        (split / "behaviors.tsv").open("w") as part,
    ):
        for line in whole:
            if (reader := line.split("\t", 2)[1]) not in seen or draws.random() < 0.6:
                seen.add(reader)
                part.write(line)
    return split


def measure(reader, split, cache):
    command = [sys.executable, __file__, "--run", reader, "--data", split]
    output = subprocess.check_output(command, env=os.environ | {"FEDNEWS_CACHE": str(cache)})
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path, help="a generated folder to use, or to keep")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        start = time.perf_counter()
        articles, size = globals()[f"with_{args.run}"](args.data)
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        figures = {"seconds": round(time.perf_counter() - start, 1), "values": articles}
        print(json.dumps(figures | {"peak_mb": peak // 10**6, "arrays_mb": size // 10**6}))
        return
    with tempfile.TemporaryDirectory() as scratch:
        split = write_log(args.data or Path(scratch, "data"), args.readers)
        names = {"pandas": "pandas", "fednews": "fednews", "from the cache": "fednews"}
        result = {name: measure(reader, split, scratch) for name, reader in names.items()}
    if len({each["values"] for each in result.values()}) > 1:
        raise SystemExit(f"the readers disagree: {result}")
    result["ratio"] = round(result["pandas"]["seconds"] / result["fednews"]["seconds"], 1)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
