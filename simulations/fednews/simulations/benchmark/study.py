"""One data folder, read and encoded once for many runs."""

from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fednews.server.config.presets import DEFAULT_MODELS
from fednews.server.hardware import Hardware
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.training.checkpoint import NoCheckpoint
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.simulations.audit import audit
from fednews.simulations.conditions.readers import reader_groups
from fednews.simulations.config import Config
from fednews.simulations.data.dataset import Dataset
from fednews.simulations.data.options import DataOptions
from fednews.simulations.devices.in_process import InProcess
from fednews.simulations.evaluation import Scorer, encode_for_scoring
from fednews.simulations.exposure import exposure
from fednews.simulations.log import Log
from fednews.simulations.replay.walk import replay
from fednews.simulations.schedule import sized_for
from fednews.simulations.scoring.feed_metrics import Scores, break_down
from fednews.simulations.scoring.metrics import per_impression, scorable
from fednews.simulations.scoring.scores import score
from fednews.simulations.training.fitting import check_pairing, fit, floor_of, untrained
from fednews.simulations.training.history import History

GROUP = "group: "
# No untrained model depends on these, so runs that differ only in them share one.
_TRAINING_ONLY = {
    *("method", "epsilon", "delta", "rounds", "max_participations", "clip", "sample_rate"),
    *("learning_rate", "momentum", "min_cohort", "max_cohort", "dropout_rate", "holdout"),
    *("trending_share", "trending_turns", "trending_window", "grow", "method_options"),
    *("aggregation", "attackers", "proofs", "availability", "linger", "horizon"),
    *("stragglers", "attendance", "cohorts_by", "dropout_by", "strategy", "eval_every"),
    *("local_epochs", "local_batch_size", "local_learning_rate", "proximal"),
}


@dataclass(frozen=True)
class Cell:
    """One piece of a report's work, which is computed and stored by itself."""

    kind: Literal["run", "floor", "audit", "exposure"]
    config: Config
    size: float | None = None  # a run's readers, or an audit's trials
    has_curve: bool = False  # whether a run keeps its learning curve


@dataclass(frozen=True)
class Result:
    """What a cell found, or why it failed."""

    facts: dict[str, Any] = field(default_factory=dict)
    # For each scored reader: their impressions, and by protocol the sum of those impressions' AUC.
    # The floor also has a 1 for each member of a group, under GROUP and the group's name.
    by_reader: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    error: str | None = None


class Study:
    """Computes cells on one data folder, and shares the reading and encoding between them."""

    def __init__(self, data: Path, options: DataOptions, progress: Progress = silent) -> None:
        self._progress = progress
        self.dataset = cache(
            lambda holdout: Dataset(data, options.model_copy(update={"holdout": holdout}))
        )
        self._untrained = lru_cache(2)(self._prepare)
        self._encoded = lru_cache(2)(self._encode)

    def compute(self, cell: Cell) -> Result:
        """Do a cell's work: a run, the floor, the audit or the attack on clicks."""
        if cell.kind == "audit":
            return Result(dict(audit(cell.config, int(cell.size or 0))))
        config = cell.config.for_catalogue(self.dataset(cell.config.holdout).train.articles)
        if cell.kind == "run":
            check_pairing(config)
        unread = _TRAINING_ONLY | ({"seed"} if config.model in DEFAULT_MODELS else set())
        start = config.model_copy(update={n: Config.model_fields[n].default for n in unread})
        recommender, encoded = self._untrained(start, config.holdout)
        dataset = self.dataset(config.holdout)
        log = dataset.training
        facts: dict[str, Any] = {}
        if cell.kind == "exposure":
            return Result({"views": exposure(log, recommender, encoded, config)})
        dev = dataset.scoring
        recommender = floor_of(recommender) if cell.kind == "floor" else recommender.copy()
        log = _some_readers(log, cell.size, config.seed)
        config = sized_for(config, log.readers)
        scorer = Scorer(recommender, self._encoded(start, config.holdout), dev, (log, config))
        if cell.kind == "run":
            facts["history"] = []
            history = History(scorer.accuracy, log.readers, config.eval_every, facts["history"])
            facts |= fit(
                recommender,
                encoded,
                config,
                readers=InProcess.of(log, config) if config.method_class.supports.clients else log,
                checkpoint=NoCheckpoint(),
                progress=silent,
                conditions=dataset.conditions,
                log=log,
                history=history if cell.has_curve else None,
            )

        scores = scorer.scores()
        facts["static"] = scorer.all_metrics(scores)
        facts |= break_down(scores, dev, log)
        readers_scored = dev.reader[scorable(dev.candidates, dev.labels)]
        counts = np.bincount(readers_scored, minlength=dev.readers).astype(np.float64)
        by_reader = {"impressions": counts, "static": _auc_by_reader(scores, dev)}
        if cell.kind == "floor":
            for name, members in reader_groups(dev).items():
                by_reader[GROUP + name] = members.astype(np.float64)
        if cell.kind == "run" and config.trending_share and cell.size is None:
            scores, facts["replay"] = replay(
                scores, partial(score, recommender, scorer.encoded), dev, config
            )
            by_reader["replay"] = _auc_by_reader(scores, dev)
        return Result(facts, by_reader)

    def _prepare(self, config: Config, holdout: bool) -> tuple[Recommender, Encoded]:
        hardware = Hardware.choose(config.device, config.precision)
        return untrained(self.dataset(holdout).train.articles, config, hardware, self._progress)

    def _encode(self, config: Config, holdout: bool) -> Encoded:
        recommender, _ = self._untrained(config, holdout)
        return encode_for_scoring(recommender, self.dataset(holdout).scoring, self._progress)


def _some_readers(log: Log, size: float | None, seed: int | None) -> Log:
    if size is None:
        return log
    count = max(1, round(size * log.readers)) if size < 1 else int(size)
    if count > log.readers:
        raise InputError(f"readers is {count:,}, and the data has {log.readers:,}")
    places = np.sort(np.random.default_rng(seed).permutation(log.readers)[:count])
    return log.with_roster([log.reader_ids[place] for place in places])


def _auc_by_reader(scores: Scores, log: Log) -> NDArray[np.float64]:
    auc = per_impression(scores, log.candidates, log.labels)["auc"]
    readers = log.reader[scorable(log.candidates, log.labels)]
    return np.bincount(readers, auc, log.readers).astype(np.float64)
