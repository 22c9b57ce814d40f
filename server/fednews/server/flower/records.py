"""Our bytes inside Flower's records."""

from flwr.app import ConfigRecord, RecordDict

# The code of an error that a node reports itself, which asking again will not mend.
NODE_ERROR = 1000
# A simulated node's message went to a worker without its set-up, and is sent again with that.
LACKS_SET_UP = 1001
SET_UPS = ("publish", "share", "replay")


class LacksSetUpError(Exception):
    """A worker got a message for a node whose catalogue or model it does not hold."""


def pack(payload: bytes, name: str = "message") -> RecordDict:
    """Return a record that holds these bytes under a name."""
    return RecordDict({name: ConfigRecord({"payload": payload})})


def unpack(content: RecordDict, name: str = "message") -> bytes:
    """Return the payload, or nothing if there is none."""
    record = content.config_records.get(name)
    payload = record.get("payload") if record else None
    return payload if isinstance(payload, bytes) else b""
