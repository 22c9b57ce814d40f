from fednews.shared.uploads import uploads_pb2 as _uploads_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Publication(_message.Message):
    __slots__ = ("article_ids", "arrays", "directions", "model", "max_history", "max_impressions", "max_candidates", "loss", "layer_dropout", "residual")
    ARTICLE_IDS_FIELD_NUMBER: _ClassVar[int]
    ARRAYS_FIELD_NUMBER: _ClassVar[int]
    DIRECTIONS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MAX_HISTORY_FIELD_NUMBER: _ClassVar[int]
    MAX_IMPRESSIONS_FIELD_NUMBER: _ClassVar[int]
    MAX_CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    LAYER_DROPOUT_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    article_ids: _containers.RepeatedScalarFieldContainer[str]
    arrays: bytes
    directions: int
    model: str
    max_history: int
    max_impressions: int
    max_candidates: int
    loss: str
    layer_dropout: float
    residual: bool
    def __init__(self, article_ids: _Optional[_Iterable[str]] = ..., arrays: _Optional[bytes] = ..., directions: _Optional[int] = ..., model: _Optional[str] = ..., max_history: _Optional[int] = ..., max_impressions: _Optional[int] = ..., max_candidates: _Optional[int] = ..., loss: _Optional[str] = ..., layer_dropout: _Optional[float] = ..., residual: _Optional[bool] = ...) -> None: ...

class Mechanism(_message.Message):
    __slots__ = ("length", "clip", "sensitivity", "share_variance", "cohort", "min_survivors", "colluders", "neighbours", "threshold", "local")
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
    SHARE_VARIANCE_FIELD_NUMBER: _ClassVar[int]
    COHORT_FIELD_NUMBER: _ClassVar[int]
    MIN_SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    COLLUDERS_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOURS_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    LOCAL_FIELD_NUMBER: _ClassVar[int]
    length: int
    clip: float
    sensitivity: int
    share_variance: int
    cohort: int
    min_survivors: int
    colluders: int
    neighbours: int
    threshold: int
    local: bool
    def __init__(self, length: _Optional[int] = ..., clip: _Optional[float] = ..., sensitivity: _Optional[int] = ..., share_variance: _Optional[int] = ..., cohort: _Optional[int] = ..., min_survivors: _Optional[int] = ..., colluders: _Optional[int] = ..., neighbours: _Optional[int] = ..., threshold: _Optional[int] = ..., local: _Optional[bool] = ...) -> None: ...

class HostQuery(_message.Message):
    __slots__ = ("number", "step", "length", "weights", "articles", "values")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    ARTICLES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    number: int
    step: str
    length: int
    weights: bytes
    articles: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.ScalarMap[str, float]
    def __init__(self, number: _Optional[int] = ..., step: _Optional[str] = ..., length: _Optional[int] = ..., weights: _Optional[bytes] = ..., articles: _Optional[_Iterable[int]] = ..., values: _Optional[_Mapping[str, float]] = ...) -> None: ...

class HostRound(_message.Message):
    __slots__ = ("query", "cohorts")
    class Cohort(_message.Message):
        __slots__ = ("mechanism", "members")
        MECHANISM_FIELD_NUMBER: _ClassVar[int]
        MEMBERS_FIELD_NUMBER: _ClassVar[int]
        mechanism: Mechanism
        members: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, mechanism: _Optional[_Union[Mechanism, _Mapping]] = ..., members: _Optional[_Iterable[int]] = ...) -> None: ...
    QUERY_FIELD_NUMBER: _ClassVar[int]
    COHORTS_FIELD_NUMBER: _ClassVar[int]
    query: HostQuery
    cohorts: _containers.RepeatedCompositeFieldContainer[HostRound.Cohort]
    def __init__(self, query: _Optional[_Union[HostQuery, _Mapping]] = ..., cohorts: _Optional[_Iterable[_Union[HostRound.Cohort, _Mapping]]] = ...) -> None: ...

class HostTask(_message.Message):
    __slots__ = ("query", "members")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    query: HostQuery
    members: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, query: _Optional[_Union[HostQuery, _Mapping]] = ..., members: _Optional[_Iterable[int]] = ...) -> None: ...

class HostUploadRequest(_message.Message):
    __slots__ = ("query", "members", "task", "sealing_key")
    QUERY_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    SEALING_KEY_FIELD_NUMBER: _ClassVar[int]
    query: HostQuery
    members: _containers.RepeatedScalarFieldContainer[int]
    task: _uploads_pb2.Task
    sealing_key: bytes
    def __init__(self, query: _Optional[_Union[HostQuery, _Mapping]] = ..., members: _Optional[_Iterable[int]] = ..., task: _Optional[_Union[_uploads_pb2.Task, _Mapping]] = ..., sealing_key: _Optional[bytes] = ...) -> None: ...

class HostUploads(_message.Message):
    __slots__ = ("total", "count", "uploads")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    UPLOADS_FIELD_NUMBER: _ClassVar[int]
    total: bytes
    count: int
    uploads: _containers.RepeatedCompositeFieldContainer[_uploads_pb2.Upload]
    def __init__(self, total: _Optional[bytes] = ..., count: _Optional[int] = ..., uploads: _Optional[_Iterable[_Union[_uploads_pb2.Upload, _Mapping]]] = ...) -> None: ...

class HostSums(_message.Message):
    __slots__ = ("sums",)
    class Sum(_message.Message):
        __slots__ = ("total", "devices")
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        total: bytes
        devices: int
        def __init__(self, total: _Optional[bytes] = ..., devices: _Optional[int] = ...) -> None: ...
    SUMS_FIELD_NUMBER: _ClassVar[int]
    sums: _containers.RepeatedCompositeFieldContainer[HostSums.Sum]
    def __init__(self, sums: _Optional[_Iterable[_Union[HostSums.Sum, _Mapping]]] = ...) -> None: ...

class HostRoster(_message.Message):
    __slots__ = ("partition", "partitions", "readers", "deployed", "identities", "epsilon", "delta")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    READERS_FIELD_NUMBER: _ClassVar[int]
    DEPLOYED_FIELD_NUMBER: _ClassVar[int]
    IDENTITIES_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    partition: int
    partitions: int
    readers: int
    deployed: bool
    identities: _containers.RepeatedScalarFieldContainer[bytes]
    epsilon: float
    delta: float
    def __init__(self, partition: _Optional[int] = ..., partitions: _Optional[int] = ..., readers: _Optional[int] = ..., deployed: _Optional[bool] = ..., identities: _Optional[_Iterable[bytes]] = ..., epsilon: _Optional[float] = ..., delta: _Optional[float] = ...) -> None: ...

class HostRequests(_message.Message):
    __slots__ = ("number", "messages", "stage", "query")
    class MessagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    number: int
    messages: _containers.ScalarMap[int, bytes]
    stage: int
    query: HostQuery
    def __init__(self, number: _Optional[int] = ..., messages: _Optional[_Mapping[int, bytes]] = ..., stage: _Optional[int] = ..., query: _Optional[_Union[HostQuery, _Mapping]] = ...) -> None: ...

class HostReplies(_message.Message):
    __slots__ = ("messages", "refusals")
    class MessagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: bytes
        def __init__(self, key: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    class RefusalsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: str
        def __init__(self, key: _Optional[int] = ..., value: _Optional[str] = ...) -> None: ...
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REFUSALS_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.ScalarMap[int, bytes]
    refusals: _containers.ScalarMap[int, str]
    def __init__(self, messages: _Optional[_Mapping[int, bytes]] = ..., refusals: _Optional[_Mapping[int, str]] = ...) -> None: ...
