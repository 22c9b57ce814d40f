"""Using a finished run on any split."""

import zipfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.reader import EncodedText
from fednews.shared.configuration.arguments import switch
from fednews.shared.configuration.plugins import as_address, forget_changed, is_address
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent
from fednews.shared.storage.atomic import atomic_file
from fednews.simulations.config import Config
from fednews.simulations.data import cuts
from fednews.simulations.data.dataset import Dataset, Part, Split, for_scoring
from fednews.simulations.data.options import TABLE_OPTIONS, DataOptions
from fednews.simulations.log import Log
from fednews.simulations.replay.walk import replay
from fednews.simulations.results import Evaluation, FeedMetrics, Prediction
from fednews.simulations.run_folder import REPORT, read_config, read_report
from fednews.simulations.scoring.feed_metrics import (
    Scores,
    break_down,
    describe_feeds,
    distinct_ranks,
)
from fednews.simulations.scoring.metrics import Metrics, measure
from fednews.simulations.scoring.scores import on_their_devices, score


def evaluate(
    run: Path | str,
    split: Path | str,
    *,
    protocol: str = "static",
    device: str = "auto",
    encoder: str | None = None,
    model: str | Architecture | None = None,
    part: str | None = None,
    availability: str | None = None,
    linger: float | None = None,
    progress: Progress = silent,
    **reading: Any,
) -> Evaluation:
    """Return the metrics of the run's model on a split, and their breakdown.

    `reading` takes the options of DataOptions, and `part` picks a data folder's train, dev or test.
    Under `static` the model is frozen. `replay` adds trends, on the budget that the run reserved.
    It takes the run's `availability` and `linger`, unless others are given.
    """
    if protocol not in ("static", "replay"):
        raise InputError(f"protocol must be static or replay, not {protocol!r}")
    forget_changed()
    presence = {"availability": availability, "linger": linger}
    config = None
    if protocol == "replay":
        config = Config.over(_with_reserve(Path(run)).model_dump(), None, presence)
        config.refuse_unread([name for name, value in presence.items() if value is not None])
    elif availability is not None or linger is not None:
        raise InputError("availability and linger are options of the protocol replay")
    source, scored = _locate(Path(run), Path(split), part, reading)
    log = for_scoring(scored.of(source.log), Path(split))
    del source  # the rest of a divided log may be large
    recommender = Recommender.load(Path(run), device, encoder, as_address(model) if model else None)
    training = _training(Path(run))
    encoded = encode_for_scoring(recommender, log, progress)
    scores = reader_scores(recommender, encoded, log, training)
    result: dict[str, Any] = {
        "protocol": protocol,
        "scored_on": scored.as_json(),
        "negatives": "drawn" if log.drawn_negatives else "logged",
    }
    if config:
        scorer = partial(score, recommender, encoded)
        scores, of_trending = replay(scores, scorer, log, config, progress=progress)
        result.update(of_trending)
    result.update(all_metrics(scores, log, recommender, encoded))
    result.update(break_down(scores, log, training[0] if training else None))
    return cast(Evaluation, result)


def predict(
    run: Path | str,
    split: Path | str,
    out: Path | str,
    *,
    overwrite: bool = False,
    device: str = "auto",
    encoder: str | None = None,
    model: str | Architecture | None = None,
    part: str | None = None,
    progress: Progress = silent,
    **reading: Any,
) -> Prediction:
    """Write MIND's and EB-NeRD's submission format: an impression's id, and its candidates' ranks.

    Return which impressions were ranked, and how many.
    """
    out = Path(out)
    forget_changed()
    if out.is_dir() or (out.exists() and not switch("overwrite", overwrite)):
        raise InputError(f"{out} already exists; name a new file, or set overwrite")
    source, ranked = _locate(Path(run), Path(split), part, reading)
    log = ranked.of(source.log).without_unused_articles()
    recommender = Recommender.load(Path(run), device, encoder, as_address(model) if model else None)
    training = _training(Path(run)) if recommender.architecture.personal else None
    encoded = encode_for_scoring(recommender, log, progress)
    scores = reader_scores(recommender, encoded, log, training)
    rows = np.split(distinct_ranks(scores, log), log.candidates.starts[1:])
    text = "".join(
        f"{impression} [{','.join(map(str, row.tolist()))}]\n"
        for impression, row in zip(log.impression_ids, rows, strict=True)
    )
    with atomic_file(out) as draft:
        if out.suffix.lower() == ".zip":
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(source.prediction_file, text)
        else:
            draft.write_text(text, newline="\n")
    return {"ranked": ranked.as_json(), "impressions": len(log)}


def encode_for_scoring(recommender: Recommender, log: Log, progress: Progress) -> Encoded:
    """Encode a log's articles, unless they are in a language that the encoder cannot read."""
    if isinstance(recommender.news.default.encoder, TextEncoder) and not any(log.articles.titles):
        raise InputError("this model reads titles, and the articles to score have none")
    encoded = recommender.news.encode(log.articles, progress)
    recommender.news.default.encoder.require_readable(_of_default_model(encoded).states)
    return encoded


def _of_default_model(encoded: Encoded) -> Encoded:
    return encoded.floor if isinstance(encoded, EncodedText) else encoded


def all_metrics(
    scores: Scores, log: Log, recommender: Recommender, encoded: Encoded
) -> FeedMetrics:
    """Return the accuracy of these scores, and what the top of each ranking is like.

    Diversity is measured in the default news model's vectors, so that models can be compared.
    """
    plain = _of_default_model(encoded)
    content = torch.nn.functional.normalize(recommender.news.default.vectors(plain)[:, 1:])
    accuracy = asdict(measure(scores, log.candidates, log.labels))
    return cast(FeedMetrics, accuracy | describe_feeds(scores, log, content.cpu().numpy()))


def reader_scores(
    recommender: Recommender, encoded: Encoded, log: Log, training: tuple[Log, Config] | None
) -> Scores:
    """Score each reader with their own vector, if the model has one and `training` is at hand."""
    own = None
    if training and recommender.architecture.personal and not recommender.reader_vectors:
        training_log, config = training
        own = on_their_devices(recommender, training_log, log.reader_ids, config)
    return score(recommender, encoded, log, own)


@dataclass(frozen=True)
class Scorer:
    """A recommender and an encoded log, to score with whatever weights it has at the time."""

    recommender: Recommender
    encoded: Encoded
    log: Log
    training: tuple[Log, Config] | None  # as for `reader_scores`

    def scores(self) -> Scores:
        """Return every candidate's score."""
        return reader_scores(self.recommender, self.encoded, self.log, self.training)

    def accuracy(self) -> Metrics:
        """Return the accuracy alone, which is quicker than `all_metrics`."""
        return measure(self.scores(), self.log.candidates, self.log.labels)

    def all_metrics(self, scores: Scores | None = None) -> FeedMetrics:
        """Return the accuracy and what feeds are like, from these scores or from new ones."""
        scores = self.scores() if scores is None else scores
        return all_metrics(scores, self.log, self.recommender, self.encoded)


def _with_reserve(run: Path) -> Config:
    config = read_config(run)
    if not config.trending_share:
        raise InputError(
            f"{run} reserved no budget for trending; for replay, train by private or central "
            "with a trending_share above 0. Under a method of your own, run.json has the replay"
        )
    return config


def _locate(run: Path, data: Path, part: str | None, reading: dict[str, Any]) -> tuple[Split, Part]:
    """Of the run's own data only dev is meant, never what it trained on."""
    origin = _origin(run)
    if origin and origin[0]["data"] == str(data.resolve()):
        part = part or "dev"
    return dataset_for(run, data, reading).locate(part)


def dataset_for(run: Path, data: Path, reading: dict[str, Any]) -> Dataset:
    """Return a data folder, to be read as the run read its own, but for the options `reading`."""
    report, config = _origin(run) or ({"data": None}, Config())
    is_own = report["data"] == str(data.resolve())
    inherited = {"titles", "vectors", *TABLE_OPTIONS} - {"events"}
    if is_own:
        inherited |= {"dev", "events"}
    options = DataOptions.over(config.model_dump(include=inherited), None, reading)
    if is_own and not (options.split_at or Dataset(data, options).dev):
        options = options.model_copy(update={"split_at": _cut_of(report, options)})
    return Dataset(data, options)


def _training(run: Path) -> tuple[Log, Config] | None:
    """Return the log that the run was trained on, if it is still where it was."""
    origin = _origin(run)
    if not origin:
        return None
    report, config = origin
    if is_address(config.format):  # a run's files never choose code to run
        return None
    try:
        options = config.reading.model_copy(update={"split_at": _cut_of(report, config.reading)})
        return Dataset(report["data"], options).training, config
    except (InputError, OSError):
        return None


def _cut_of(report: dict[str, Any], options: DataOptions) -> str | None:
    """Return the time at which the run divided its log, if it did."""
    if "split_at" in report:
        return str(report["split_at"]) if report["split_at"] else None
    if report["scored"] != "the end of the one split":
        return None
    # Format 1 did not record the time, but it follows from how many impressions came after it.
    scored = report["metrics"]["impressions"] + report["metrics"]["left_out"]
    seconds = np.sort(Dataset(report["data"], options).train.log.seconds)
    return cuts.as_text(int(seconds[-min(scored, len(seconds))]))


def _origin(run: Path) -> tuple[dict[str, Any], Config] | None:
    """Return a run's report and settings. A server's model has neither."""
    if not (run / REPORT).exists():
        return None
    return read_report(run), read_config(run)
