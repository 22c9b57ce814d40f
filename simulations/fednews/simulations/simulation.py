"""One run, from data to a run folder."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fednews.server.config.settings import NO_CONTENT, OWN_VECTORS
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.checkpoint import open_checkpoint
from fednews.shared.catalogue import Articles
from fednews.shared.configuration.arguments import switch
from fednews.shared.configuration.plugins import code_fingerprint, forget_changed
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations import run_folder
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset, Part
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.evaluation import all_metrics, encode_for_scoring, reader_scores
from fednews.simulations.log import Log
from fednews.simulations.methods.method import RemoteTransport, SimulatedTransport
from fednews.simulations.methods.registry import SERVERS, check_pairing
from fednews.simulations.methods.settings import PRIVATE_METHODS
from fednews.simulations.scoring.feed_metrics import Scores
from fednews.simulations.scoring.replay import replay
from fednews.simulations.training import Report, fit, floor_of, untrained

_CONTENT = {OWN_VECTORS: "own vectors", NO_CONTENT: "none"}
log = logging.getLogger("fednews")


def simulate(
    data: Path | str,
    out: Path | str,
    config: Config | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    connect: Callable[[], RemoteTransport] | None = None,
    tell: Callable[[str], None] = log.info,
) -> Report:
    """Train on `data`'s train, score its dev, write the run folder `out`, and return run.json.

    Clients run in this process, unless `connect` gives another way to them. If an earlier call
    with the same arguments was cut short, this one goes on from its checkpoint. `tell` is
    given each line of an account of how the data was read.
    """
    data, out, config = Path(data), Path(out), config or Config()
    overwrite = switch("overwrite", overwrite)
    run_folder.check_destination(out, overwrite)
    forget_changed()
    check_pairing(config)
    hardware = Hardware.choose(config.device, config.precision)
    dataset = Dataset(data, config)
    dataset.train.refuse_unread()
    catalogue = dataset.train.articles
    config = config.for_catalogue(catalogue)
    remote = connect() if connect and config.method in SERVERS else None
    deployed = remote is not None and remote.deployed
    config = config.deployed() if deployed else config
    transport = _checked(remote, dataset, config) if config.method in SERVERS else None
    config = config.sized_for(transport.readers) if transport and not deployed else config
    # A real server need not hold any log.
    dev = None if deployed and not dataset.dev else dataset.scoring
    readers = transport or dataset.training
    # Real nodes hold their own logs, so the server has nothing to divide.
    conditions = dataset.train.conditions if deployed else dataset.conditions
    split_at = None if deployed else dataset.split_at
    for line in [*([] if deployed else dataset.describe()), *_about_content(catalogue, config)]:
        tell(line)

    recommender, encoded = untrained(catalogue, config, hardware, progress)
    terms = _terms(config, data, catalogue, recommender, transport) | {"cut": split_at}
    with open_checkpoint(run_folder.unfinished(out), terms, overwrite) as checkpoint:
        if checkpoint.tensors:  # another machine may have fitted a slightly different basis
            recommender = recommender.restarted(checkpoint.tensors)
            encoded = recommender.begin(catalogue, progress)
        floor = dev and _scored(floor_of(recommender), dev, None, config, progress)[1]
        training = fit(recommender, encoded, config, readers, checkpoint, progress, conditions)
        metrics = replayed = None
        if dev:
            scores, metrics = _scored(
                recommender, dev, None if deployed else dataset, config, progress
            )
            if config.trending_share:
                devices = remote and remote.replaying(recommender)
                replayed = replay(scores, dev, config, devices, progress)[1]
        report = {
            "format": run_folder.FORMAT,
            "method": config.method,
            "model": config.model,
            "content": _CONTENT.get(config.encoder, "titles"),
            "data": str(data.resolve()),
            "scored": dev and dataset.scored,
            "split_at": split_at,
            "trained_on": None if deployed else _within(data, dataset.training_part),
            "scored_on": dev and _within(data, dataset.scoring_part),
            "negatives": dev and ("drawn" if dev.drawn_negatives else "logged"),
            "protocol": "static",
            "seeded": config.seed is not None,
            "deployed": deployed,
            "masked": transport is not None and transport.masked,
            "hardware": {"device": hardware.device.type, "precision": hardware.precision},
            "metrics": metrics,
            "floor": floor,
            "replay": replayed,
            **training,
        }
        run_folder.write_run(out, report, config, recommender, overwrite)
    return report


def _about_content(catalogue: Articles, config: Config) -> list[str]:
    """Say what the model will know of the articles, unless that is simply their titles."""
    if config.encoder == NO_CONTENT:
        left = "categories, ages" if any(catalogue.categories) else "ages"
        return [
            f"No content: with no titles or vectors, the run has only articles' {left} and trends"
        ]
    if config.encoder == OWN_VECTORS:
        return ["Content: the articles' own vectors, in place of an encoder"]
    if catalogue.vectors is not None:
        return [f"Content: titles, by {config.encoder}. The articles' own vectors are unused"]
    return []


def _within(data: Path, part: Part) -> Report:
    """Describe a part, by its path from the data folder if it is in there."""
    path = Path(part.path)
    if path.is_relative_to(data.resolve()):
        path = path.relative_to(data.resolve())
    return asdict(part) | {"path": str(path)}


def _checked(
    remote: RemoteTransport | None, dataset: Dataset, config: Config
) -> SimulatedTransport:
    """Refuse what cannot be run, before articles are encoded."""
    transport = remote or InProcess.of(dataset.training, config)
    if transport.deployed and "ages" in architecture(config.model).reads:
        raise InputError(f"{config.model} needs publication times, which real nodes lack")
    if config.method in PRIVATE_METHODS:
        config.plan(transport.readers, length=1)
        config.describe_trending()
    return transport


def _scored(
    recommender: Recommender, dev: Log, dataset: Dataset | None, config: Config, progress: Progress
) -> tuple[Scores, Report]:
    training = None
    if dataset and recommender.architecture.personal:
        training = dataset.training, config
    encoded = encode_for_scoring(recommender, dev, progress)
    scores = reader_scores(recommender, encoded, dev, training)
    return scores, all_metrics(scores, dev, recommender, encoded)


def _digest(catalogue: Articles) -> str:
    texts = Articles(catalogue.ids, catalogue.categories, catalogue.titles)
    digest = hashlib.sha256(repr(texts).encode())
    if catalogue.vectors is not None:
        digest.update(catalogue.vectors.tobytes())
    return digest.hexdigest()


def _terms(
    config: Config,
    data: Path,
    catalogue: Articles,
    recommender: Recommender,
    transport: SimulatedTransport | None,
) -> Report:
    """Return what must be unchanged for a run to go on from a checkpoint."""
    free = {"device", "precision", "stage_timeout", "join_timeout", "cache_log"}
    return config.model_dump(exclude=free) | {
        "encoder": recommender.news.default.encoder.fingerprint,
        "model's code": code_fingerprint(config.model) if ":" in config.model else None,
        "data": str(data.resolve()),
        "catalogue": _digest(catalogue),
        "roster": transport and [transport.readers, transport.deployed],
    }
