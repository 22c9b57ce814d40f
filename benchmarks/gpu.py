"""The GPU's figures, in one command. Timing needs no pretrained weights, and so no network."""

import argparse
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.stats import kstest
from transformers import BertConfig, BertModel, BertTokenizer

import clients
from fednews.server.hardware import Hardware
from fednews.server.training.learner import Learner
from fednews.shared.protocol.rounds import Query, Round
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.virtual_clients import VirtualClients
from fednews.simulations.generator import generate
from fednews.simulations.simulation import simulate
from fednews.simulations.training.fitting import untrained

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
TINY = {"hidden_size": 24, "num_hidden_layers": 6, "intermediate_size": 24}


def random_encoder(folder, titles, **shape):
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *sorted(set(re.findall(r"\w+|\S", " ".join(titles).lower()))),
    ]
    BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    BertModel(BertConfig(vocab_size=len(words), **shape)).save_pretrained(folder)
    return str(folder)


def against_cpu(log, config):
    """Return the clipped sum's relative error, and a test of the noise against the plan's."""
    cpu = Hardware.choose("cpu", "fp32")
    learner = Learner(*untrained(log.articles, config, cpu), config)
    weights, everyone = learner.device_weights(), np.arange(log.readers)
    expected, found = (
        VirtualClients.on_held_vectors(log, learner.publication, hardware).clipped_sum(
            weights, everyone, config.clip
        )
        for hardware in (cpu, Hardware.choose(config.device, config.precision))
    )
    plan, transport = config.plan(log.readers, learner.length), InProcess.of(log, config)
    transport.publish(learner.publication)
    [mechanism] = plan.mechanisms.values()
    totals = [
        transport.collect(Round(Query.for_gradient(n, weights), plan.cohorts(n)))[0].total
        for n in range(plan.rounds)
    ]
    noise = (totals - expected * mechanism.scale) / np.sqrt(mechanism.share_variance * log.readers)
    return {
        "relative_error": float(np.linalg.norm(found - expected) / np.linalg.norm(expected)),
        "noise_deviation_over_plan": float(noise.std()),
        "noise_p_value": float(kstest(noise.ravel(), "norm").pvalue),
    }


def show(name, figures):
    print(json.dumps({name: figures}), flush=True)


def measure(device, small):
    """Print every figure. With `small`, the sizes are only enough to show that all of it runs."""
    for precision in ("fp32", "auto"):
        sizes = {"count": 4, "repeats": 1} if small else {"count": 5000}
        show("reference workload", clients.measure(device, precision, **sizes))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generate(data := folder / "data", 200 if small else 5000)
        log = Dataset(data).training
        light, base = (
            random_encoder(folder / name, log.articles.titles, **(TINY if small else shape))
            for name, shape in [("light", MINILM), ("base", {})]
        )
        show(
            "against the CPU",
            against_cpu(log, Config(encoder=light, device=device, precision="fp32")),
        )
        config = Config(
            method="efficient-fedrec", encoder=base, device=device, rounds=2 if small else 40
        )
        cost = simulate(data, folder / "efficient", config)["cost"]
        show("seconds in a round of Efficient-FedRec", cost["train_seconds"] / config.rounds)
        for readers in [300] if small else [50_000, 1_000_000]:
            generate(data := folder / f"data-{readers}", readers)
            report = simulate(data, folder / f"run-{readers}", Config(encoder=light, device=device))
            show(f"seconds in the rounds of {readers:,} readers", report["cost"]["train_seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, on the CPU")
    small = parser.parse_args().rehearse
    if not (small or torch.cuda.is_available()):
        raise SystemExit("torch sees no CUDA device")
    show("hardware", "a rehearsal" if small else torch.cuda.get_device_name())
    measure("cpu" if small else "cuda", small)


if __name__ == "__main__":
    main()
