"""The shapes of what the commands return. Each is a plain dict, as `--json` prints it.

docs/files.md explains the keys.
"""

from typing import Any, TypedDict


class Accuracy(TypedDict):
    """MIND's ranking metrics, as fractions, over the impressions that could be scored."""

    auc: float
    mrr: float
    ndcg5: float
    ndcg10: float
    map: float
    f1: float
    impressions: int
    left_out: int


class FeedMetrics(Accuracy):
    """The accuracy, and what the top of each ranking is like."""

    diversity: float
    novelty: float
    coverage: float
    article_gini: float
    category_gini: float


class Trending(TypedDict, total=False):
    """How much trending there was in a replay, on what terms, and what it found."""

    hit10: float
    aggregation: str
    horizon: str
    availability: str
    windows: int
    cohorts: int
    failed_cohorts: int
    contributions: int
    uploads: int
    upload_bytes_per_visit: int | None
    assumes: str


class ReplayMetrics(Accuracy, Trending):
    """The accuracy with private trending, and how much trending there was."""


class PartOfData(TypedDict):
    """A split, and the times between which it was read."""

    name: str
    path: str
    since: str | None
    until: str | None


class Cost(TypedDict):
    """What training cost the server and each client."""

    client_updates: int
    train_seconds: float
    bytes_per_client_round: int
    bytes_per_reader: int  # over all of training, without the catalogue
    catalogue_bytes: int


class EncoderDrift(TypedDict):
    """How far the trained layers of an encoder are from the pretrained ones."""

    by_layer: list[float]  # the norm of each one's change, as a share of its weights' norm
    title_cosine: float  # the mean cosine between a title's vectors before and after


class TrainingResult(TypedDict):
    """What a method did. `privacy` is its PrivacyStatement, whose details vary by the method."""

    readers: int
    rounds: int
    abandoned_rounds: int
    stopped_early: str | None
    privacy: dict[str, Any]
    cost: Cost
    encoder_drift: EncoderDrift | None


class RunReport(TrainingResult):
    """What `simulate` returns, and writes as run.json."""

    format: int
    method: str
    model: str
    residual: bool
    content: str
    data: str
    scored: str | None
    split_at: str | None
    trained_on: PartOfData | None
    scored_on: PartOfData | None
    negatives: str | None
    protocol: str
    seeded: bool
    deployed: bool
    masked: bool
    proved: bool
    attackers: float
    hardware: dict[str, str]
    metrics: FeedMetrics | None
    floor: FeedMetrics | None
    replay: ReplayMetrics | None


class Evaluation(FeedMetrics, Trending):
    """What `evaluate` returns. Only the protocol `replay` has the keys of trending."""

    protocol: str
    scored_on: PartOfData
    negatives: str
    by_history: dict[str, dict[str, float]]
    by_articles: dict[str, dict[str, float]] | None
    by_readers: dict[str, dict[str, float]]
    margins: dict[str, float]


class Prediction(TypedDict):
    """What `predict` returns."""

    ranked: PartOfData
    impressions: int


class Export(TypedDict):
    """What `export` returns."""

    catalogue: str
    articles: int
    model: str | None
    no_model: str | None  # why none was written
    has_code: bool  # loading the model needs trust_remote_code
    title_only: bool  # the catalogue's vectors also follow from fields that the model cannot read


class AuditResult(TypedDict):
    """What `audit` returns: the claimed ε, and the least that an attack shows it to be."""

    epsilon: float
    delta: float
    aggregation: str
    epsilon_lower_bound: float
    by_attack: dict[str, float]
    confidence: float
    violated: bool
    trials: int
    participations: int
    cohort: int | None
    devices_with_hidden_noise: int | None
    true_positive_rate: float
    false_positive_rate: float


class ServerView(TypedDict):
    """How much of a reader's clicks a server can tell from one thing that it sees."""

    method: str
    server_sees: str
    told_apart: float
    named: float


class BenchmarkSummary(TypedDict):
    """What `benchmark` returns."""

    answers: list[dict[str, Any]]
    audit: dict[str, Any] | None
    failed_cells: int
    trained_on: str
    scored_on: str
    computed_cells: int
    page: str
