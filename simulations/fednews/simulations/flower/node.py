"""The ClientApp: a SuperNode that hosts one partition of the readers."""

import sys
from typing import Protocol

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fednews.server.flower.records import (
    LACKS_SET_UP,
    NODE_ERROR,
    SET_UPS,
    LacksSetUpError,
    pack,
    unpack,
)
from fednews.shared.errors import InputError

app = ClientApp()


class Node(Protocol):
    """A SuperNode's side of a run, whether it is real or simulated."""

    def answer(self, action: str, request: bytes) -> bytes:
        """Return the reply to one of the server's messages."""


@app.query("roster")
@app.train("publish")
@app.train("share")
@app.train("replay")
@app.train("task")
@app.train("sum")
@app.train("upload")
@app.train("stage")
def handle(message: Message, context: Context) -> Message:
    """Answer any of the server's messages, after any set-up that came with it."""
    action = message.metadata.message_type.partition(".")[2]
    try:
        node = _node(context)
        for name in filter(message.content.__contains__, SET_UPS):
            node.answer(name, unpack(message.content, name))
        reply = node.answer(action, unpack(message.content))
    except LacksSetUpError:
        return Message(Error(LACKS_SET_UP), reply_to=message)
    except InputError as error:
        return Message(Error(NODE_ERROR, str(error)), reply_to=message)
    return Message(pack(reply), reply_to=message)


def _node(context: Context) -> Node:
    """A node is real unless Flower's simulation engine runs it: no setting makes it skip masks.

    Imports are late because a real node starts a process for each message, and most need no torch.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from fednews.simulations.flower.simulated_node import SimulatedNode

        return SimulatedNode(context)
    from fednews.simulations.flower.deployed_node import DeployedNode

    return DeployedNode(context)
