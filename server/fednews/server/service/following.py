"""Following a feed: fetching its URL or reading its file on a timer, and adding its articles."""

import asyncio
import logging
import math
import mimetypes
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import httpx

from fednews.server.config.durations import duration
from fednews.server.service import articles
from fednews.server.service.settings import ServiceSettings
from fednews.server.service.state import State
from fednews.shared.configuration import plugins
from fednews.shared.errors import InputError, NetworkError
from fednews.shared.gateway.article import Article, is_web_address

MAX_BYTES = 20_000_000  # after any compression in transit is undone
MAX_SECONDS = 20.0  # for a whole download, with its redirects
MAX_REDIRECTS = 5
RETRY_SECONDS = 60.0  # after a failure, unless the feed is checked more often anyway
# Readers are plug-ins, because the formats of files belong to the command line, not to the server.
DEFAULT_READER = "fednews.simulations.article_files:read_followed_file"
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz")
# Each header with which a feed names its version, and the one that asks whether it has changed.
_VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
Reader = Callable[[Path], Sequence[Article]]
log = logging.getLogger("fednews")


class Download(NamedTuple):
    """A feed that has changed."""

    content: bytes
    suffix: str  # for a file that holds it, by which a table's format is known
    conditions: dict[str, str]  # the headers that ask for it again only if it has changed


class Follower:
    """The job that adds a feed's new articles, and corrects those that have changed."""

    def __init__(self, state: State, settings: ServiceSettings) -> None:
        assert settings.follow
        self._state = state
        self._source = settings.follow
        self._every = duration(settings.follow_every)
        self._reader = settings.follow_reader or DEFAULT_READER
        self._last_try = -math.inf
        self._failure: Exception | None = None
        # What is known of the version that was last added: of a URL, and of a file.
        self._conditions: dict[str, str] = {}
        self._stamp: tuple[int, int] | None = None

    def step(self) -> None:
        """Check the feed if that is due. A failure is raised at each step until a check works."""
        now = time.time()
        pause = min(self._every, RETRY_SECONDS) if self._failure else self._every
        if not 0 <= now - self._last_try < pause:
            self._last_try = now
            self._failure = None
            try:
                self._check()
            except Exception as error:
                self._failure = error
                raise
        elif self._failure:
            raise self._failure.with_traceback(None)

    def _check(self) -> None:
        if is_web_address(self._source):
            self._check_url()
        else:
            self._check_file(Path(self._source))

    def _check_file(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        found = path.stat()
        stamp = found.st_mtime_ns, found.st_size
        if stamp != self._stamp:
            self._add(path)
            self._stamp = stamp

    def _check_url(self) -> None:
        changed = download(self._source, self._conditions)
        if not changed:
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"feed{changed.suffix}"
            path.write_bytes(changed.content)
            try:
                self._add(path)
            except InputError as error:
                raise InputError(str(error).replace(str(path), _shown(self._source))) from error
        self._conditions = changed.conditions

    def _add(self, path: Path) -> None:
        read = plugins.load(self._reader, "feed's reader")
        if not callable(read):
            raise InputError(f"follow_reader is {self._reader}, which is not a function")
        counts = articles.add(self._state, list(cast(Reader, read)(path)))
        if counts["added"] or counts["corrected"]:
            log.info("From the feed, %(added)d articles added and %(corrected)d corrected", counts)


def download(url: str, conditions: dict[str, str]) -> Download | None:
    """Fetch a feed within the limits, or return None if it has not changed."""
    # httpx limits only each read, which a slow server could keep within for ever.
    limited = asyncio.wait_for(_download(url, conditions), MAX_SECONDS)
    try:
        with ThreadPoolExecutor(1) as pool:  # as this thread may have an event loop already
            return pool.submit(asyncio.run, limited).result()
    except TimeoutError as error:
        raise NetworkError(f"{_shown(url)} took over {MAX_SECONDS:g} seconds") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        raise NetworkError(f"cannot fetch {_shown(url)}: {cause}") from error


async def _download(url: str, conditions: dict[str, str]) -> Download | None:
    async with httpx.AsyncClient(timeout=None, headers={"User-Agent": "fednews"}) as client:
        request = client.build_request("GET", url, headers=conditions)
        # Redirects are followed here, since httpx would read their bodies with no limit.
        for _ in range(MAX_REDIRECTS + 1):
            response = await client.send(request, stream=True)
            try:
                if not response.next_request:
                    return await _read(response)
            finally:
                await response.aclose()
            _require_same_site(request.url, response.next_request.url)
            request = response.next_request
    raise NetworkError(f"{_shown(url)} redirects more than {MAX_REDIRECTS} times")


async def _read(response: httpx.Response) -> Download | None:
    if response.status_code == httpx.codes.NOT_MODIFIED:
        return None
    if response.status_code != httpx.codes.OK:
        raise NetworkError(f"{_shown(response.url)} answered with status {response.status_code}")
    content = bytearray()
    async for part in response.aiter_bytes():
        content += part
        if len(content) > MAX_BYTES:
            raise InputError(f"{_shown(response.url)} is over {MAX_BYTES:,} bytes")
    headers = response.headers
    conditions = {ask: headers[name] for name, ask in _VALIDATORS.items() if name in headers}
    return Download(bytes(content), _suffix(response), conditions)


def _suffix(response: httpx.Response) -> str:
    """Return the suffix that a download would have as a file."""
    path = PurePosixPath(response.url.path.lower())
    if path.suffix == ".gz" and "content-encoding" in response.headers:  # it is unpacked by now
        path = path.with_suffix("")
    if path.suffix in _TABLES:
        return "".join(path.suffixes[-2:])
    kind, _, _ = response.headers.get("content-type", "").partition(";")
    suffix = mimetypes.guess_extension(kind.strip())
    return suffix if suffix in _TABLES else ".json" if "json" in kind else ".xml"


def _require_same_site(old: httpx.URL, new: httpx.URL) -> None:
    """Refuse a redirect by which a feed could have the server call anything but its own site."""
    is_same = (old.scheme, old.port) == (new.scheme, new.port)
    is_upgrade = (new.scheme, new.port) == ("https", None)
    if new.host != old.host or not (is_same or is_upgrade):
        raise InputError(
            f"{_shown(old)} redirects to another site; if you trust it, follow {_shown(new)}"
        )


def _shown(url: httpx.URL | str) -> str:
    """Return an address for messages, without the parts that may hold a password or a key."""
    parts = urlsplit(str(url))
    _, _, host = parts.netloc.rpartition("@")
    return f"{parts.scheme}://{host}{parts.path}"
