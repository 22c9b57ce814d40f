"""One run, from data to a run folder."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from fednews.server.config.model import NO_CONTENT, OWN_VECTORS
from fednews.server.config.presets import AGELESS_MODEL
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.checkpoint import open_checkpoint, saved_terms
from fednews.shared.catalogue import Articles
from fednews.shared.configuration.arguments import switch
from fednews.shared.configuration.plugins import code_fingerprint, forget_changed, is_address
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations import run_folder
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset, Part
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.transports import RemoteTransport, SimulatedTransport
from fednews.simulations.evaluation import all_metrics, encode_for_scoring, reader_scores
from fednews.simulations.log import Log
from fednews.simulations.replay.walk import replay
from fednews.simulations.results import FeedMetrics, PartOfData, RunReport
from fednews.simulations.schedule import sized_for
from fednews.simulations.scoring.feed_metrics import Scores
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import check_pairing, fit, floor_of, untrained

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
) -> RunReport:
    """Train on `data`'s train, score its dev, write the run folder `out`, and return run.json.

    Clients run in this process, unless `connect` gives another way to them. If an earlier call
    with the same arguments was cut short, this one goes on from its checkpoint. `tell` is
    given each line of an account of how the data was read.
    """
    data = Path(data)
    out = Path(out)
    config = config or Config()
    overwrite = switch("overwrite", overwrite)
    run_folder.check_destination(out, overwrite)
    if not overwrite and saved_terms(run_folder.unfinished(out)).get("model") == AGELESS_MODEL:
        config = config.ageless_by_default()  # as it was by default in release 0.3.0
    forget_changed()
    check_pairing(config)
    hardware = Hardware.choose(config.device, config.precision)
    run = _Run.prepare(data, config, connect)
    config = run.config
    catalogue = run.dataset.train.articles
    for line in [*run.describe(), *_about_content(catalogue, config)]:
        tell(line)

    recommender, encoded = untrained(catalogue, config, hardware, progress)
    terms = _terms(run, data, recommender)
    with open_checkpoint(run_folder.unfinished(out), terms, overwrite) as checkpoint:
        if checkpoint.tensors:  # another machine may have fitted a slightly different basis
            recommender = recommender.restarted(checkpoint.tensors)
            encoded = recommender.begin(catalogue, progress)
        floor = metrics = replayed = None
        if run.dev:
            _, floor = run.score(floor_of(recommender), progress)
        readers = run.transport or run.dataset.training
        training = fit(recommender, encoded, config, readers, checkpoint, progress, run.conditions)
        if run.dev:
            scores, metrics = run.score(recommender, progress)
            if config.trending_share:
                devices = run.remote.replaying(recommender) if run.remote else None
                scorer = partial(
                    score, recommender, encode_for_scoring(recommender, run.dev, silent)
                )
                _, replayed = replay(scores, scorer, run.dev, config, devices, progress)
        report: RunReport = {
            "format": run_folder.FORMAT,
            "method": config.method_class.name,
            "model": config.model,
            "content": _CONTENT.get(config.encoder, "titles"),
            "data": str(data.resolve()),
            "scored": None,
            "split_at": run.split_at,
            "trained_on": None if run.deployed else _within(data, run.dataset.training_part),
            "scored_on": None,
            "negatives": None,
            "protocol": "static",
            "seeded": config.seed is not None,
            "deployed": run.deployed,
            "masked": run.transport is not None and run.transport.masked,
            "proved": config.proofs,
            "attackers": config.attackers,
            "hardware": {"device": hardware.device.type, "precision": hardware.precision},
            "metrics": metrics,
            "floor": floor,
            "replay": replayed,
            **training,
        }
        if run.dev:
            report["scored"] = run.dataset.scored
            report["scored_on"] = _within(data, run.dataset.scoring_part)
            report["negatives"] = "drawn" if run.dev.drawn_negatives else "logged"
        run_folder.write_run(out, report, config, recommender, overwrite)
    return report


@dataclass(frozen=True)
class _Run:
    """A run's data and its way to the readers, with the options that are fitted to both."""

    config: Config
    dataset: Dataset
    remote: RemoteTransport | None
    transport: SimulatedTransport | None  # None if the method trains on the pooled log
    deployed: bool  # the nodes are real, and hold their own logs
    dev: Log | None  # a real server need not hold any log

    @classmethod
    def prepare(
        cls, data: Path, config: Config, connect: Callable[[], RemoteTransport] | None
    ) -> Self:
        """Read the data and reach the readers. Refuse what cannot be run, before any encoding."""
        dataset = Dataset(data, config)
        dataset.train.refuse_unread()
        config = config.for_catalogue(dataset.train.articles)
        remote = transport = None
        deployed = False
        if config.method_class.supports.clients:
            remote = connect() if connect else None
            transport = remote or InProcess.of(dataset.training, config)
            deployed = transport.deployed
            if deployed:
                config = config.deployed()
                if "ages" in architecture(config.model).reads:
                    raise InputError(
                        f"{config.model} needs publication times, which real nodes lack"
                    )
            config.method_class(config).check(transport.readers)
            if not deployed:
                config = sized_for(config, transport.readers)
        dev = None if deployed and not dataset.dev else dataset.scoring
        if not transport:
            dataset.training  # noqa: B018 (refuses a log that nothing can be learnt from)
        return cls(config, dataset, remote, transport=transport, deployed=deployed, dev=dev)

    @property
    def conditions(self) -> list[str]:
        return self.dataset.train.conditions if self.deployed else self.dataset.conditions

    @property
    def split_at(self) -> str | None:
        return None if self.deployed else self.dataset.split_at

    def describe(self) -> list[str]:
        return [] if self.deployed else self.dataset.describe()

    def score(self, recommender: Recommender, progress: Progress) -> tuple[Scores, FeedMetrics]:
        assert self.dev
        training = None
        if recommender.architecture.personal and not self.deployed:
            training = self.dataset.training, self.config
        encoded = encode_for_scoring(recommender, self.dev, progress)
        scores = reader_scores(recommender, encoded, self.dev, training)
        return scores, all_metrics(scores, self.dev, recommender, encoded)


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


def _within(data: Path, part: Part) -> PartOfData:
    """Describe a part, by its path from the data folder if it is in there."""
    path = Path(part.path)
    if path.is_relative_to(data.resolve()):
        path = path.relative_to(data.resolve())
    return replace(part, path=str(path)).as_json()


def _digest(catalogue: Articles) -> str:
    texts = Articles(catalogue.ids, catalogue.categories, catalogue.titles)
    digest = hashlib.sha256(repr(texts).encode())
    if catalogue.vectors is not None:
        digest.update(catalogue.vectors.tobytes())
    return digest.hexdigest()


def _terms(run: _Run, data: Path, recommender: Recommender) -> dict[str, Any]:
    """Return what must be unchanged for a run to go on from a checkpoint."""
    config = run.config
    free = {"device", "precision", "stage_timeout", "join_timeout", "cache_log"}
    return config.model_dump(exclude=free) | {
        "encoder": recommender.news.default.encoder.fingerprint,
        "model's code": code_fingerprint(config.model) if is_address(config.model) else None,
        "method's code": code_fingerprint(config.method) if is_address(config.method) else None,
        "data": str(data.resolve()),
        "catalogue": _digest(run.dataset.train.articles),
        "roster": [run.transport.readers, run.deployed] if run.transport else None,
        "cut": run.split_at,
    }
