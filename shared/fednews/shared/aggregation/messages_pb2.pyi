from fednews.shared.protocol import wire_pb2 as _wire_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Request(_message.Message):
    __slots__ = ("version", "round_id", "invite", "neighbours", "inbox", "survivors")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROUND_ID_FIELD_NUMBER: _ClassVar[int]
    INVITE_FIELD_NUMBER: _ClassVar[int]
    NEIGHBOURS_FIELD_NUMBER: _ClassVar[int]
    INBOX_FIELD_NUMBER: _ClassVar[int]
    SURVIVORS_FIELD_NUMBER: _ClassVar[int]
    version: int
    round_id: bytes
    invite: Invite
    neighbours: Neighbours
    inbox: Letters
    survivors: bytes
    def __init__(self, version: _Optional[int] = ..., round_id: _Optional[bytes] = ..., invite: _Optional[_Union[Invite, _Mapping]] = ..., neighbours: _Optional[_Union[Neighbours, _Mapping]] = ..., inbox: _Optional[_Union[Letters, _Mapping]] = ..., survivors: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("version", "round_id", "keys", "shares", "masked", "reveal")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROUND_ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    MASKED_FIELD_NUMBER: _ClassVar[int]
    REVEAL_FIELD_NUMBER: _ClassVar[int]
    version: int
    round_id: bytes
    keys: Keys
    shares: Letters
    masked: bytes
    reveal: Letters
    def __init__(self, version: _Optional[int] = ..., round_id: _Optional[bytes] = ..., keys: _Optional[_Union[Keys, _Mapping]] = ..., shares: _Optional[_Union[Letters, _Mapping]] = ..., masked: _Optional[bytes] = ..., reveal: _Optional[_Union[Letters, _Mapping]] = ...) -> None: ...

class Invite(_message.Message):
    __slots__ = ("mechanism", "seat")
    MECHANISM_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    mechanism: _wire_pb2.Mechanism
    seat: int
    def __init__(self, mechanism: _Optional[_Union[_wire_pb2.Mechanism, _Mapping]] = ..., seat: _Optional[int] = ...) -> None: ...

class Keys(_message.Message):
    __slots__ = ("mask", "seal", "seed_hash", "signature")
    MASK_FIELD_NUMBER: _ClassVar[int]
    SEAL_FIELD_NUMBER: _ClassVar[int]
    SEED_HASH_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    mask: bytes
    seal: bytes
    seed_hash: bytes
    signature: bytes
    def __init__(self, mask: _Optional[bytes] = ..., seal: _Optional[bytes] = ..., seed_hash: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Peer(_message.Message):
    __slots__ = ("seat", "identity", "keys")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    seat: int
    identity: bytes
    keys: Keys
    def __init__(self, seat: _Optional[int] = ..., identity: _Optional[bytes] = ..., keys: _Optional[_Union[Keys, _Mapping]] = ...) -> None: ...

class Neighbours(_message.Message):
    __slots__ = ("joined", "peers")
    JOINED_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    joined: int
    peers: _containers.RepeatedCompositeFieldContainer[Peer]
    def __init__(self, joined: _Optional[int] = ..., peers: _Optional[_Iterable[_Union[Peer, _Mapping]]] = ...) -> None: ...

class Letter(_message.Message):
    __slots__ = ("seat", "content")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    seat: int
    content: bytes
    def __init__(self, seat: _Optional[int] = ..., content: _Optional[bytes] = ...) -> None: ...

class Letters(_message.Message):
    __slots__ = ("letters",)
    LETTERS_FIELD_NUMBER: _ClassVar[int]
    letters: _containers.RepeatedCompositeFieldContainer[Letter]
    def __init__(self, letters: _Optional[_Iterable[_Union[Letter, _Mapping]]] = ...) -> None: ...

class DeviceState(_message.Message):
    __slots__ = ("round_id", "invite", "terms", "awaits", "upload", "mask_secret", "seal_secret", "seed", "pairs")
    class Pair(_message.Message):
        __slots__ = ("mask_key", "seal_key", "shares")
        MASK_KEY_FIELD_NUMBER: _ClassVar[int]
        SEAL_KEY_FIELD_NUMBER: _ClassVar[int]
        SHARES_FIELD_NUMBER: _ClassVar[int]
        mask_key: bytes
        seal_key: bytes
        shares: bytes
        def __init__(self, mask_key: _Optional[bytes] = ..., seal_key: _Optional[bytes] = ..., shares: _Optional[bytes] = ...) -> None: ...
    class PairsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: DeviceState.Pair
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[DeviceState.Pair, _Mapping]] = ...) -> None: ...
    ROUND_ID_FIELD_NUMBER: _ClassVar[int]
    INVITE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    AWAITS_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    MASK_SECRET_FIELD_NUMBER: _ClassVar[int]
    SEAL_SECRET_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PAIRS_FIELD_NUMBER: _ClassVar[int]
    round_id: bytes
    invite: Invite
    terms: bytes
    awaits: str
    upload: bytes
    mask_secret: bytes
    seal_secret: bytes
    seed: bytes
    pairs: _containers.MessageMap[int, DeviceState.Pair]
    def __init__(self, round_id: _Optional[bytes] = ..., invite: _Optional[_Union[Invite, _Mapping]] = ..., terms: _Optional[bytes] = ..., awaits: _Optional[str] = ..., upload: _Optional[bytes] = ..., mask_secret: _Optional[bytes] = ..., seal_secret: _Optional[bytes] = ..., seed: _Optional[bytes] = ..., pairs: _Optional[_Mapping[int, DeviceState.Pair]] = ...) -> None: ...
