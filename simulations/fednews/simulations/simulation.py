"""One run, from data to a run folder."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack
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
from fednews.simulations.data.frames import DataFrame, Source, as_folder
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.devices.transports import RemoteTransport, SimulatedTransport
from fednews.simulations.evaluation import Scorer, encode_for_scoring
from fednews.simulations.log import Log
from fednews.simulations.replay.walk import replay
from fednews.simulations.results import PartOfData, RunReport
from fednews.simulations.schedule import sized_for
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import check_pairing, fit, floor_of, untrained
from fednews.simulations.training.history import Callback, History, to_tensorboard

_CONTENT = {OWN_VECTORS: "own vectors", NO_CONTENT: "none"}
log = logging.getLogger("fednews")


def simulate(
    data: Path | str | DataFrame,
    out: Path | str,
    config: Config | None = None,
    *,
    articles: DataFrame | None = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    tensorboard: Path | str | None = None,
    progress: Progress = silent,
    connect: Callable[[], RemoteTransport] | None = None,
    tell: Callable[[str], None] = log.info,
) -> RunReport:
    """Train on `data`'s train, score its dev, write the run folder `out`, and return run.json.

    `data` is a folder, or a DataFrame of events beside an optional one of `articles`. Each row of
    the learning curve goes to `callback`, and to the folder `tensorboard`.

    Clients run in this process, unless `connect` gives another way to them. If an earlier call
    with the same arguments was cut short, this one goes on from its checkpoint. `tell` is
    given each line of an account of how the data was read.
    """
    out = Path(out)
    config = config or Config()
    if not isinstance(config, Config):
        raise InputError(f"config must be a Config, like Config(epsilon=1), not {config!r}")
    overwrite = switch("overwrite", overwrite)
    run_folder.check_destination(out, overwrite)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function, not {callback!r}")
    if tensorboard and Path(tensorboard).resolve().is_relative_to(out.resolve()):
        raise InputError(f"tensorboard must be outside {out}, which appears only at the run's end")
    if tensorboard and Path(tensorboard).is_file():
        raise InputError(f"tensorboard must be a folder, and {tensorboard} is a file")
    if not overwrite and saved_terms(run_folder.unfinished(out)).get("model") == AGELESS_MODEL:
        config = config.ageless_by_default()  # as it was by default in release 0.3.0
    forget_changed()
    check_pairing(config)
    Hardware.choose(config.device, config.precision)  # refuses a device that is not there
    with ExitStack() as stack:
        source = stack.enter_context(as_folder(data, articles))
        run = _Run.prepare(source, config, connect)
        for line in [*run.describe(), *_about_content(run.dataset.train.articles, run.config)]:
            tell(line)
        callbacks = [callback] if callback else []
        if tensorboard:
            callbacks.append(stack.enter_context(to_tensorboard(Path(tensorboard))))
        return _train_and_score(run, out, overwrite, callbacks, progress)


def _train_and_score(
    run: "_Run", out: Path, overwrite: bool, callbacks: list[Callback], progress: Progress
) -> RunReport:
    config = run.config
    catalogue = run.dataset.train.articles
    has_curve = bool(config.eval_every or callbacks)
    if has_curve and not run.dev:
        raise InputError("a learning curve needs a split to score, and this server has no dev")
    hardware = Hardware.choose(config.device, config.precision)
    recommender, encoded = untrained(catalogue, config, hardware, progress)
    terms = _terms(run, recommender)
    with open_checkpoint(run_folder.unfinished(out), terms, overwrite) as checkpoint:
        if checkpoint.tensors:  # another machine may have fitted a slightly different basis
            recommender = recommender.restarted(checkpoint.tensors)
            encoded = recommender.begin(catalogue, progress)
        floor = metrics = replayed = scorer = history = None
        rows = checkpoint.tally.history
        if run.dev:
            floor = run.scorer(floor_of(recommender), progress).all_metrics()
            scorer = run.scorer(recommender, progress)
            if has_curve:
                history = History(scorer.accuracy, run.readers, config.eval_every, rows, callbacks)
        training = fit(
            recommender,
            encoded,
            config,
            readers=run.transport or run.dataset.training,
            checkpoint=checkpoint,
            progress=progress,
            conditions=run.conditions,
            log=run.dataset.training if config.chooses_readers else None,
            history=history,
        )
        if scorer:
            scores = scorer.scores()
            metrics = scorer.all_metrics(scores)
            if config.trending_share:
                devices = run.remote.replaying(recommender) if run.remote else None
                frozen = partial(score, recommender, scorer.encoded)
                _, replayed = replay(scores, frozen, scorer.log, config, devices, progress)
        report: RunReport = {
            "format": run_folder.FORMAT,
            "method": config.method_class.name,
            "model": config.model,
            "residual": config.residual,
            "content": _CONTENT.get(config.encoder, "titles"),
            "data": run.source.name,
            "scored": None,
            "split_at": run.split_at,
            "trained_on": None if run.deployed else run.within(run.dataset.training_part),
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
            report["scored_on"] = run.within(run.dataset.scoring_part)
            report["negatives"] = "drawn" if run.dev.drawn_negatives else "logged"
        run_folder.write_run(out, report, config, recommender, overwrite, rows)
    return report


@dataclass(frozen=True)
class _Run:
    """A run's data and its way to the readers, with the options that are fitted to both."""

    source: Source
    config: Config
    dataset: Dataset
    remote: RemoteTransport | None
    transport: SimulatedTransport | None  # None if the method trains on the pooled log
    deployed: bool  # the nodes are real, and hold their own logs
    dev: Log | None  # a real server need not hold any log

    @classmethod
    def prepare(
        cls, source: Source, config: Config, connect: Callable[[], RemoteTransport] | None
    ) -> Self:
        """Read the data and reach the readers. Refuse what cannot be run, before any encoding."""
        if config.cache_log and source.name != str(source.folder.resolve()):
            raise InputError("cache_log is set, but would change nothing for DataFrames")
        dataset = Dataset(source.folder, config)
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
        return cls(source, config, dataset, remote, transport=transport, deployed=deployed, dev=dev)

    @property
    def conditions(self) -> list[str]:
        return self.dataset.train.conditions if self.deployed else self.dataset.conditions

    @property
    def split_at(self) -> str | None:
        return None if self.deployed else self.dataset.split_at

    def describe(self) -> list[str]:
        return [] if self.deployed else self.dataset.describe()

    @property
    def readers(self) -> int:
        return (self.transport or self.dataset.training).readers

    def scorer(self, recommender: Recommender, progress: Progress) -> Scorer:
        assert self.dev
        training = None
        if recommender.architecture.personal and not self.deployed:
            training = self.dataset.training, self.config
        encoded = encode_for_scoring(recommender, self.dev, progress)
        return Scorer(recommender, encoded, self.dev, training)

    def within(self, part: Part) -> PartOfData:
        """Describe a part, by its path from the data folder if it is in there."""
        path = Path(part.path)
        folder = self.source.folder.resolve()
        if path.is_relative_to(folder):
            path = path.relative_to(folder)
        return replace(part, path=str(path)).as_json()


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


def _digest(catalogue: Articles) -> str:
    texts = Articles(catalogue.ids, catalogue.categories, catalogue.titles)
    digest = hashlib.sha256(repr(texts).encode())
    if catalogue.vectors is not None:
        digest.update(catalogue.vectors.tobytes())
    return digest.hexdigest()


def _code_of(name: str | None) -> str | None:
    return code_fingerprint(name) if name and is_address(name) else None


def _terms(run: _Run, recommender: Recommender) -> dict[str, Any]:
    """Return what must be unchanged for a run to go on from a checkpoint."""
    config = run.config
    free = {"device", "precision", "stage_timeout", "join_timeout", "cache_log", "eval_every"}
    return config.model_dump(exclude=free) | {
        "encoder": recommender.news.default.encoder.fingerprint,
        "model's code": _code_of(config.model),
        "method's code": _code_of(config.method),
        "strategy's code": _code_of(config.strategy),
        "data": run.source.name,
        "catalogue": _digest(run.dataset.train.articles),
        "roster": [run.transport.readers, run.deployed] if run.transport else None,
        "cut": run.split_at,
    }
