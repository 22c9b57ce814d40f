"""What a simulation needs of its way to the devices."""

from typing import Protocol

from fednews.server.recommending.news_model import Encoded
from fednews.server.recommending.recommender import Recommender
from fednews.shared.protocol.rounds import PlainSum, Query, Transport, Uploaded, UploadRequest
from fednews.simulations.methods.method import Readers


class SimulatedTransport(Transport, Protocol):
    """A transport that may also ask for plain sums and uploads. Real devices refuse those."""

    @property
    def masked(self) -> bool:
        """Whether noisy sums go by secure aggregation."""

    def share(self, recommender: Recommender, encoded: Encoded) -> None:
        """Give clients the model's fixed parts. Its weights come with each query."""

    def gather(self, query: Query, members: Readers) -> PlainSum:
        """Return the plain sum of these readers' answers."""

    def upload(self, request: UploadRequest) -> Uploaded:
        """Return what devices upload to a task."""


class RemoteTransport(SimulatedTransport, Protocol):
    """A transport whose devices are in other processes."""

    def replaying(self, recommender: Recommender) -> SimulatedTransport:
        """Return a way to the scored split's readers, who have this finished model."""
