"""Secure aggregation against Flower's SecAgg+ in the same run, and its cost at scale.

Both sides run every client and the server in this process, with no network and no training.
"""

import argparse
import copy
import logging
import time
from dataclasses import replace

import numpy as np

from fednews.simulations.budget import TYPICAL_LENGTH
from fednews.simulations.config import Config
from support import LiveCohort
from timing import show

CLIENTS, VALUES, THRESHOLD = 50, 100_000, 39


def ours(mechanism, leaves):
    shape = (mechanism.cohort, mechanism.length)
    uploads = np.random.default_rng(0).integers(-1000, 1000, shape)
    start = time.perf_counter()
    cohort = LiveCohort(mechanism, uploads, leaves).run()
    seconds = time.perf_counter() - start
    if not np.array_equal(cohort.server.result.total, np.delete(uploads, list(leaves), 0).sum(0)):
        raise SystemExit("the unmasked sum is wrong")
    return cohort, seconds


def flowers():
    """Return the seconds of Flower's own workflow and client mod, less the copying of messages."""
    from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
    from flwr.client.mod import secaggplus_mod
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.compat.common.recorddict_compat import fitres_to_recorddict
    from flwr.server import LegacyContext
    from flwr.server.compat.grid_client_proxy import GridClientProxy
    from flwr.server.workflow import SecAggPlusWorkflow, constant
    from flwr.supercore.task_identity import TaskIdentity

    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    vectors = np.random.default_rng(0).uniform(-1, 1, (CLIENTS, VALUES)).astype(np.float32)
    nodes = {10 + i: Context(1, 10 + i, {}, RecordDict(), {}) for i in range(CLIENTS)}

    def fit(message, context):
        parameters = ndarrays_to_parameters([vectors[context.node_id - 10]])
        result = FitRes(Status(Code.OK, ""), parameters, 1000, {})
        return Message(fitres_to_recorddict(result, False), reply_to=message)

    class Grid:
        copying = 0.0

        def send_and_receive(self, messages, timeout=None):
            start = time.perf_counter()
            messages = [copy.deepcopy(message) for message in messages]
            self.copying += time.perf_counter() - start
            return [secaggplus_mod(m, nodes[m.metadata.dst_node_id], fit) for m in messages]

    grid, server = Grid(), LegacyContext(Context(1, 1, {}, RecordDict(), {}))
    server.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    server.state[constant.MAIN_PARAMS_RECORD] = ArrayRecord([np.zeros(1)])
    for node in nodes:
        server.client_manager.register(GridClientProxy(node, grid, 1))
    start = time.perf_counter()
    SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=THRESHOLD)(grid, server)
    seconds = time.perf_counter() - start - grid.copying
    [mean] = server.state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    if not np.allclose(mean, vectors.mean(0), atol=1e-3):
        raise SystemExit("Flower's mean is wrong")
    return seconds


def at_scale(size):
    """A fifth drop out just before their vectors, which costs the server most."""
    mechanism = Config().plan(size, TYPICAL_LENGTH).mechanisms[size]
    cohort, _ = ours(mechanism, dict.fromkeys(range(size // 5), 2))
    server, stayed = cohort.seconds[None], range(size // 5, size)
    return {
        "clients": size,
        "neighbours": mechanism.neighbours,
        "device_ms": round(1000 * np.mean([cohort.seconds[device] for device in stayed]), 1),
        "slowest_device_ms": round(1000 * max(cohort.seconds[device] for device in stayed), 1),
        "overhead_bytes": max(cohort.bytes.values()) - 4 * mechanism.length,
        "server_seconds": round(server, 2),
        "server_us_per_n_log2_n": round(1e6 * server / (size * np.log2(size))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--cohorts", type=int, nargs="*", default=[1000])
    args = parser.parse_args()
    mechanism = Config().plan(CLIENTS, VALUES).mechanisms[CLIENTS]
    all_pairs = replace(mechanism, neighbours=CLIENTS - 1, threshold=THRESHOLD)
    seconds, flower_seconds = ours(all_pairs, {})[1], flowers()
    result = {
        "ratio": round(flower_seconds / seconds, 1),
        "seconds": round(seconds, 2),
        "flower_seconds": round(flower_seconds, 2),
        "scale": [at_scale(size) for size in args.cohorts],
    }
    show(result, args.json)


if __name__ == "__main__":
    main()
