"""A static host or CDN that has a copy of the server's public files, with the notice among them."""

import threading
import time
from collections.abc import Sequence

from fednews.client.federation.over_http import HttpCalls
from fednews.shared.errors import NetworkError, RefusalError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb

# A running server renews its file each minute. An older copy is used only if the server is away.
FRESH_SECONDS = 900.0


class MirroredNotice:
    """A mirror's notice. Only the feed is taken from it: no mirror can invite a device to pay."""

    def __init__(self, content: bytes, modified: float) -> None:
        try:
            self.notice = calls.parse(pb.Notice, content)
        except RefusalError:
            self.notice = pb.Notice()
        if not self.notice.version:  # such as a host's page for all that it does not have
            raise NetworkError("the mirror's notice is damaged")
        self.notice = calls.without_offers(self.notice)
        self.modified = modified  # by the host's Last-Modified, or 0 if it gave none
        self.size = len(content)

    @property
    def is_fresh(self) -> bool:
        """Whether the copy is recent, so that the mirror is evidently being kept up."""
        return abs(time.time() - self.modified) < FRESH_SECONDS


class Mirror:
    """The folder of public files at `url`."""

    def __init__(self, url: str, timeout: float, closed: threading.Event) -> None:
        folder = calls.safe_url("files", url)
        self._calls = HttpCalls(folder, folder, None, timeout, closed)

    def look(self) -> MirroredNotice:
        """Download the notice."""
        return MirroredNotice(*self._calls.download(calls.NOTICE_FILE))

    def fetch(self, names: Sequence[bytes]) -> list[bytes]:
        """Download public files."""
        return self._calls.fetch(names)
