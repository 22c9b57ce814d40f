from fednews.shared.protocol import wire_pb2 as _wire_pb2
from fednews.shared.uploads import uploads_pb2 as _uploads_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LookRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Notice(_message.Message):
    __slots__ = ("version", "manifest", "model", "offer", "trend_offer", "trends", "tasks", "sealing_key", "editorial", "first_feed")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OFFER_FIELD_NUMBER: _ClassVar[int]
    TREND_OFFER_FIELD_NUMBER: _ClassVar[int]
    TRENDS_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    SEALING_KEY_FIELD_NUMBER: _ClassVar[int]
    EDITORIAL_FIELD_NUMBER: _ClassVar[int]
    FIRST_FEED_FIELD_NUMBER: _ClassVar[int]
    version: int
    manifest: bytes
    model: bytes
    offer: Offer
    trend_offer: TrendOffer
    trends: bytes
    tasks: _containers.RepeatedCompositeFieldContainer[_uploads_pb2.TaskOffer]
    sealing_key: _uploads_pb2.SealingKey
    editorial: bytes
    first_feed: bytes
    def __init__(self, version: _Optional[int] = ..., manifest: _Optional[bytes] = ..., model: _Optional[bytes] = ..., offer: _Optional[_Union[Offer, _Mapping]] = ..., trend_offer: _Optional[_Union[TrendOffer, _Mapping]] = ..., trends: _Optional[bytes] = ..., tasks: _Optional[_Iterable[_Union[_uploads_pb2.TaskOffer, _Mapping]]] = ..., sealing_key: _Optional[_Union[_uploads_pb2.SealingKey, _Mapping]] = ..., editorial: _Optional[bytes] = ..., first_feed: _Optional[bytes] = ...) -> None: ...

class TrendOffer(_message.Message):
    __slots__ = ("window", "mechanism", "stage_seconds", "recent", "published_since", "turns", "horizon_began", "progress", "turn_seconds")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    MECHANISM_FIELD_NUMBER: _ClassVar[int]
    STAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RECENT_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_SINCE_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    HORIZON_BEGAN_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    TURN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    window: int
    mechanism: _wire_pb2.Mechanism
    stage_seconds: float
    recent: float
    published_since: float
    turns: int
    horizon_began: float
    progress: float
    turn_seconds: float
    def __init__(self, window: _Optional[int] = ..., mechanism: _Optional[_Union[_wire_pb2.Mechanism, _Mapping]] = ..., stage_seconds: _Optional[float] = ..., recent: _Optional[float] = ..., published_since: _Optional[float] = ..., turns: _Optional[int] = ..., horizon_began: _Optional[float] = ..., progress: _Optional[float] = ..., turn_seconds: _Optional[float] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ("round", "mechanism", "stage_seconds", "pause_seconds")
    ROUND_FIELD_NUMBER: _ClassVar[int]
    MECHANISM_FIELD_NUMBER: _ClassVar[int]
    STAGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PAUSE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    round: int
    mechanism: _wire_pb2.Mechanism
    stage_seconds: float
    pause_seconds: float
    def __init__(self, round: _Optional[int] = ..., mechanism: _Optional[_Union[_wire_pb2.Mechanism, _Mapping]] = ..., stage_seconds: _Optional[float] = ..., pause_seconds: _Optional[float] = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, names: _Optional[_Iterable[bytes]] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("content",)
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    def __init__(self, content: _Optional[bytes] = ...) -> None: ...

class Enrolment(_message.Message):
    __slots__ = ("token", "identity")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    token: str
    identity: bytes
    def __init__(self, token: _Optional[str] = ..., identity: _Optional[bytes] = ...) -> None: ...

class Enrolled(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Frame(_message.Message):
    __slots__ = ("challenge", "join", "stage")
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    challenge: bytes
    join: Join
    stage: bytes
    def __init__(self, challenge: _Optional[bytes] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., stage: _Optional[bytes] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("identity", "signature", "model", "min_cohort", "wait_seconds")
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MIN_COHORT_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    identity: bytes
    signature: bytes
    model: bytes
    min_cohort: int
    wait_seconds: float
    def __init__(self, identity: _Optional[bytes] = ..., signature: _Optional[bytes] = ..., model: _Optional[bytes] = ..., min_cohort: _Optional[int] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class Query(_message.Message):
    __slots__ = ("weights",)
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    weights: bytes
    def __init__(self, weights: _Optional[bytes] = ...) -> None: ...

class Recalled(_message.Message):
    __slots__ = ("bundle", "articles", "details")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    ARTICLES_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    bundle: bytes
    articles: int
    details: bytes
    def __init__(self, bundle: _Optional[bytes] = ..., articles: _Optional[int] = ..., details: _Optional[bytes] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("entries", "dim", "space")
    class Entry(_message.Message):
        __slots__ = ("name", "articles", "retired", "details")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ARTICLES_FIELD_NUMBER: _ClassVar[int]
        RETIRED_FIELD_NUMBER: _ClassVar[int]
        DETAILS_FIELD_NUMBER: _ClassVar[int]
        name: bytes
        articles: int
        retired: bytes
        details: bytes
        def __init__(self, name: _Optional[bytes] = ..., articles: _Optional[int] = ..., retired: _Optional[bytes] = ..., details: _Optional[bytes] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Manifest.Entry]
    dim: int
    space: bytes
    def __init__(self, entries: _Optional[_Iterable[_Union[Manifest.Entry, _Mapping]]] = ..., dim: _Optional[int] = ..., space: _Optional[bytes] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("number", "weights", "score_graph", "update_graph", "history", "impressions", "candidates", "block", "interests")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    SCORE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    UPDATE_GRAPH_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    IMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    INTERESTS_FIELD_NUMBER: _ClassVar[int]
    number: int
    weights: bytes
    score_graph: bytes
    update_graph: bytes
    history: int
    impressions: int
    candidates: int
    block: int
    interests: bytes
    def __init__(self, number: _Optional[int] = ..., weights: _Optional[bytes] = ..., score_graph: _Optional[bytes] = ..., update_graph: _Optional[bytes] = ..., history: _Optional[int] = ..., impressions: _Optional[int] = ..., candidates: _Optional[int] = ..., block: _Optional[int] = ..., interests: _Optional[bytes] = ...) -> None: ...

class Trends(_message.Message):
    __slots__ = ("ids", "scores", "fresh_until", "half_life")
    IDS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    FRESH_UNTIL_FIELD_NUMBER: _ClassVar[int]
    HALF_LIFE_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    scores: bytes
    fresh_until: float
    half_life: float
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., scores: _Optional[bytes] = ..., fresh_until: _Optional[float] = ..., half_life: _Optional[float] = ...) -> None: ...

class Editorial(_message.Message):
    __slots__ = ("pins", "boosts", "popularity")
    class Entry(_message.Message):
        __slots__ = ("id", "until", "score")
        ID_FIELD_NUMBER: _ClassVar[int]
        UNTIL_FIELD_NUMBER: _ClassVar[int]
        SCORE_FIELD_NUMBER: _ClassVar[int]
        id: str
        until: float
        score: float
        def __init__(self, id: _Optional[str] = ..., until: _Optional[float] = ..., score: _Optional[float] = ...) -> None: ...
    PINS_FIELD_NUMBER: _ClassVar[int]
    BOOSTS_FIELD_NUMBER: _ClassVar[int]
    POPULARITY_FIELD_NUMBER: _ClassVar[int]
    pins: _containers.RepeatedCompositeFieldContainer[Editorial.Entry]
    boosts: _containers.RepeatedCompositeFieldContainer[Editorial.Entry]
    popularity: _containers.RepeatedCompositeFieldContainer[Editorial.Entry]
    def __init__(self, pins: _Optional[_Iterable[_Union[Editorial.Entry, _Mapping]]] = ..., boosts: _Optional[_Iterable[_Union[Editorial.Entry, _Mapping]]] = ..., popularity: _Optional[_Iterable[_Union[Editorial.Entry, _Mapping]]] = ...) -> None: ...

class FirstFeed(_message.Message):
    __slots__ = ("stories",)
    class Story(_message.Message):
        __slots__ = ("id", "title", "category", "url", "published", "summary", "image", "extra", "reason", "until")
        ID_FIELD_NUMBER: _ClassVar[int]
        TITLE_FIELD_NUMBER: _ClassVar[int]
        CATEGORY_FIELD_NUMBER: _ClassVar[int]
        URL_FIELD_NUMBER: _ClassVar[int]
        PUBLISHED_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        IMAGE_FIELD_NUMBER: _ClassVar[int]
        EXTRA_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        UNTIL_FIELD_NUMBER: _ClassVar[int]
        id: str
        title: str
        category: str
        url: str
        published: int
        summary: str
        image: str
        extra: str
        reason: str
        until: float
        def __init__(self, id: _Optional[str] = ..., title: _Optional[str] = ..., category: _Optional[str] = ..., url: _Optional[str] = ..., published: _Optional[int] = ..., summary: _Optional[str] = ..., image: _Optional[str] = ..., extra: _Optional[str] = ..., reason: _Optional[str] = ..., until: _Optional[float] = ...) -> None: ...
    STORIES_FIELD_NUMBER: _ClassVar[int]
    stories: _containers.RepeatedCompositeFieldContainer[FirstFeed.Story]
    def __init__(self, stories: _Optional[_Iterable[_Union[FirstFeed.Story, _Mapping]]] = ...) -> None: ...

class Interests(_message.Message):
    __slots__ = ("basis", "vectors", "dim", "space")
    BASIS_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    basis: bytes
    vectors: int
    dim: int
    space: bytes
    def __init__(self, basis: _Optional[bytes] = ..., vectors: _Optional[int] = ..., dim: _Optional[int] = ..., space: _Optional[bytes] = ...) -> None: ...

class Bundle(_message.Message):
    __slots__ = ("headlines", "vectors")
    HEADLINES_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    headlines: bytes
    vectors: bytes
    def __init__(self, headlines: _Optional[bytes] = ..., vectors: _Optional[bytes] = ...) -> None: ...

class Headlines(_message.Message):
    __slots__ = ("ids", "titles", "categories", "urls", "published")
    IDS_FIELD_NUMBER: _ClassVar[int]
    TITLES_FIELD_NUMBER: _ClassVar[int]
    CATEGORIES_FIELD_NUMBER: _ClassVar[int]
    URLS_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    titles: _containers.RepeatedScalarFieldContainer[str]
    categories: _containers.RepeatedScalarFieldContainer[str]
    urls: _containers.RepeatedScalarFieldContainer[str]
    published: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., titles: _Optional[_Iterable[str]] = ..., categories: _Optional[_Iterable[str]] = ..., urls: _Optional[_Iterable[str]] = ..., published: _Optional[_Iterable[int]] = ...) -> None: ...

class Details(_message.Message):
    __slots__ = ("summaries", "images", "extras")
    SUMMARIES_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    summaries: _containers.RepeatedScalarFieldContainer[str]
    images: _containers.RepeatedScalarFieldContainer[str]
    extras: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, summaries: _Optional[_Iterable[str]] = ..., images: _Optional[_Iterable[str]] = ..., extras: _Optional[_Iterable[str]] = ...) -> None: ...
