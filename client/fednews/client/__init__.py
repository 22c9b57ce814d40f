"""What runs on a reader's device. An app needs only the names here; see docs/sdk.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fednews.client.feed.blocks import Blocked
from fednews.client.ledger.spending import Spending
from fednews.client.policy import Policy
from fednews.shared.errors import InputError, NetworkError, RefusalError, StorageError
from fednews.shared.gateway.article import Article, Reason

if TYPE_CHECKING:
    from fednews.client.client import Client
    from fednews.client.federation.outcome import Outcome

__all__ = [
    "Article",
    "Blocked",
    "Client",
    "InputError",
    "NetworkError",
    "Outcome",
    "Policy",
    "Reason",
    "RefusalError",
    "Spending",
    "StorageError",
]


def __getattr__(name: str) -> Any:
    """Import these late, so that a simulation needs neither grpc nor onnxruntime."""
    if name not in ("Client", "Outcome"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("fednews.client.client"), name)
