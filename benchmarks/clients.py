"""Private client updates a second on the reference workload, beside public tools."""

import argparse
import importlib.util
import warnings
from functools import partial

import torch

import peers
from fednews.server.hardware import Hardware
from fednews.simulations.devices.batching import clipped_sum, slices
from reference_workload import CLIENTS, CLIP, DIM, POOLING, Clients, UserModel, noisy_step
from timing import best_seconds, show

CHUNK_CLICKS = {"cpu": 900, "cuda": 100_000}


def batched_sum(model, clients, hardware):
    lengths, order = clients.present.sum(1).sort(descending=True)
    lengths = lengths.cpu().numpy()
    # Counting a few more clicks for each client keeps chunks of short histories alike in length.
    runs = slices(lengths + 8, CHUNK_CLICKS[hardware.device.type])
    chunks = [(order[run], lengths[run.start]) for run in runs]
    return clipped_sum(
        model, chunks, lambda m, c: partial(m.losses, clients.take(*c)), CLIP, hardware
    )


def products_alone(clients, hardware):
    """The large matrix products that any exact method needs: the hardware's limit."""
    clicks = clients.history[clients.present].split(
        2000 if hardware.device.type == "cpu" else 10**6
    )
    project, pool = (clicks[0].new_ones(DIM, width) for width in (3 * DIM, POOLING))

    def run():
        with hardware.autocast():
            for part in clicks:
                part.T @ (part @ project)
                hidden = part @ pool
                part.T @ hidden, hidden @ pool.T

    return run


def measure(device, precision, count, repeats=6):
    """Return the rates of fednews and of its peers, once its sum has been checked."""
    warnings.filterwarnings("ignore", "Full backward hook")  # Opacus's own
    hardware = Hardware.choose(device, precision)
    clients = Clients.draw(hardware.device, count)
    model, twin = (UserModel(fused).to(hardware.device) for fused in (False, True))
    twin.load_state_dict(model.state_dict())
    expected = peers.looped_sum(twin, peers.one_by_one(clients))
    error = float((batched_sum(model, clients, hardware) - expected).norm() / expected.norm())
    if error > (0.05 if hardware.bf16 else 1e-4):
        raise SystemExit(f"the batched sum is off the plain loop's by {error:.2g}")

    runs = {"plain loop": peers.plain_loop(clients)}
    for package, peer in [("opacus", peers.opacus_ghost), ("pfl", peers.pfl)]:
        if importlib.util.find_spec(package):
            runs[package] = peer(clients)
    runs["ours"] = lambda: noisy_step(model, batched_sum(model, clients, hardware), count)
    runs["limit"] = products_alone(clients, hardware)
    rates = {name: count / seconds for name, seconds in best_seconds(runs, repeats).items()}
    ours, limit = rates.pop("ours"), rates.pop("limit")
    return {
        "updates_per_second": round(ours),
        "ratio": round(ours / max(rates.values()), 2),
        "peers": {name: round(rate) for name, rate in rates.items()},
        "matrix_products_alone": round(limit),
        "share_of_that_limit": round(ours / limit, 2),
        "relative_error": error,
        "device": hardware.device.type,
        "precision": hardware.precision,
        "threads": torch.get_num_threads(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--clients", type=int, default=CLIENTS)
    args = parser.parse_args()
    show(measure(args.device, args.precision, args.clients), args.json)


if __name__ == "__main__":
    main()
