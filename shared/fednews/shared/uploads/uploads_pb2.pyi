from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Task(_message.Message):
    __slots__ = ("kind", "subject", "length", "levels", "clip", "squared_bound", "variance", "opens", "closes", "key_hash", "helper_state")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TRAINING: _ClassVar[Task.Kind]
        TRENDING: _ClassVar[Task.Kind]
    TRAINING: Task.Kind
    TRENDING: Task.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    SQUARED_BOUND_FIELD_NUMBER: _ClassVar[int]
    VARIANCE_FIELD_NUMBER: _ClassVar[int]
    OPENS_FIELD_NUMBER: _ClassVar[int]
    CLOSES_FIELD_NUMBER: _ClassVar[int]
    KEY_HASH_FIELD_NUMBER: _ClassVar[int]
    HELPER_STATE_FIELD_NUMBER: _ClassVar[int]
    kind: Task.Kind
    subject: bytes
    length: int
    levels: int
    clip: float
    squared_bound: int
    variance: int
    opens: int
    closes: int
    key_hash: bytes
    helper_state: bytes
    def __init__(self, kind: _Optional[_Union[Task.Kind, str]] = ..., subject: _Optional[bytes] = ..., length: _Optional[int] = ..., levels: _Optional[int] = ..., clip: _Optional[float] = ..., squared_bound: _Optional[int] = ..., variance: _Optional[int] = ..., opens: _Optional[int] = ..., closes: _Optional[int] = ..., key_hash: _Optional[bytes] = ..., helper_state: _Optional[bytes] = ...) -> None: ...

class TaskOffer(_message.Message):
    __slots__ = ("task", "max_uploads", "turn_seconds", "max_turns", "recent", "published_since")
    TASK_FIELD_NUMBER: _ClassVar[int]
    MAX_UPLOADS_FIELD_NUMBER: _ClassVar[int]
    TURN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_TURNS_FIELD_NUMBER: _ClassVar[int]
    RECENT_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_SINCE_FIELD_NUMBER: _ClassVar[int]
    task: Task
    max_uploads: int
    turn_seconds: float
    max_turns: float
    recent: float
    published_since: float
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., max_uploads: _Optional[int] = ..., turn_seconds: _Optional[float] = ..., max_turns: _Optional[float] = ..., recent: _Optional[float] = ..., published_since: _Optional[float] = ...) -> None: ...

class SealingKey(_message.Message):
    __slots__ = ("public_key", "expires", "helper_state", "signature")
    PUBLIC_KEY_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_FIELD_NUMBER: _ClassVar[int]
    HELPER_STATE_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    public_key: bytes
    expires: int
    helper_state: bytes
    signature: bytes
    def __init__(self, public_key: _Optional[bytes] = ..., expires: _Optional[int] = ..., helper_state: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("task", "nonce", "public_share", "leader_share", "sealing_key", "sealed_share", "identity", "signature")
    TASK_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    PUBLIC_SHARE_FIELD_NUMBER: _ClassVar[int]
    LEADER_SHARE_FIELD_NUMBER: _ClassVar[int]
    SEALING_KEY_FIELD_NUMBER: _ClassVar[int]
    SEALED_SHARE_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    task: bytes
    nonce: bytes
    public_share: bytes
    leader_share: bytes
    sealing_key: bytes
    sealed_share: bytes
    identity: bytes
    signature: bytes
    def __init__(self, task: _Optional[bytes] = ..., nonce: _Optional[bytes] = ..., public_share: _Optional[bytes] = ..., leader_share: _Optional[bytes] = ..., sealing_key: _Optional[bytes] = ..., sealed_share: _Optional[bytes] = ..., identity: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("counted",)
    COUNTED_FIELD_NUMBER: _ClassVar[int]
    counted: bool
    def __init__(self, counted: _Optional[bool] = ...) -> None: ...

class HelperKeys(_message.Message):
    __slots__ = ("signing_key", "sealing_key")
    SIGNING_KEY_FIELD_NUMBER: _ClassVar[int]
    SEALING_KEY_FIELD_NUMBER: _ClassVar[int]
    signing_key: bytes
    sealing_key: SealingKey
    def __init__(self, signing_key: _Optional[bytes] = ..., sealing_key: _Optional[_Union[SealingKey, _Mapping]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("task", "verify_key", "items")
    class Item(_message.Message):
        __slots__ = ("nonce", "public_share", "sealing_key", "sealed_share", "verifier_share")
        NONCE_FIELD_NUMBER: _ClassVar[int]
        PUBLIC_SHARE_FIELD_NUMBER: _ClassVar[int]
        SEALING_KEY_FIELD_NUMBER: _ClassVar[int]
        SEALED_SHARE_FIELD_NUMBER: _ClassVar[int]
        VERIFIER_SHARE_FIELD_NUMBER: _ClassVar[int]
        nonce: bytes
        public_share: bytes
        sealing_key: bytes
        sealed_share: bytes
        verifier_share: bytes
        def __init__(self, nonce: _Optional[bytes] = ..., public_share: _Optional[bytes] = ..., sealing_key: _Optional[bytes] = ..., sealed_share: _Optional[bytes] = ..., verifier_share: _Optional[bytes] = ...) -> None: ...
    TASK_FIELD_NUMBER: _ClassVar[int]
    VERIFY_KEY_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    task: Task
    verify_key: bytes
    items: _containers.RepeatedCompositeFieldContainer[Batch.Item]
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., verify_key: _Optional[bytes] = ..., items: _Optional[_Iterable[_Union[Batch.Item, _Mapping]]] = ...) -> None: ...

class Verdicts(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, messages: _Optional[_Iterable[bytes]] = ...) -> None: ...

class SumShare(_message.Message):
    __slots__ = ("elements", "uploads", "checksum")
    ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    UPLOADS_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    elements: bytes
    uploads: int
    checksum: bytes
    def __init__(self, elements: _Optional[bytes] = ..., uploads: _Optional[int] = ..., checksum: _Optional[bytes] = ...) -> None: ...
