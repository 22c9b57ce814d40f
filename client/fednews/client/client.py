"""`Client`, through which an app ranks articles, records clicks and takes part in training."""

import hashlib
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Self

from fednews.client.federation.background import Report, call_for_cohorts, upload_on_timer
from fednews.client.federation.connection import Connection, Transfer
from fednews.client.federation.fixed_time import on_time
from fednews.client.federation.outcome import OPTED_OUT, Outcome
from fednews.client.federation.participation import Participation
from fednews.client.federation.uploading import upload_once
from fednews.client.feed import blocks
from fednews.client.feed.history import History
from fednews.client.feed.onnx_graph import Stop
from fednews.client.feed.published_model import (
    MissingFileError,
    PublishedModel,
    has_departed,
    own_manifest,
)
from fednews.client.feed.ranking import Ranker
from fednews.client.feed.recall import recall
from fednews.client.feed.signal_files import SignalFile
from fednews.client.ledger.spending import DeviceLedger, Spending
from fednews.client.policy import Policy
from fednews.client.store import DeviceRecord, open_store
from fednews.client.traffic import TrafficRecord, TrafficTotal
from fednews.shared.configuration.arguments import number, positive_number, switch, whole_number
from fednews.shared.errors import InputError, NetworkError, RefusalError, StorageError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.article import Article
from fednews.shared.gateway.calls import MAX_WAIT_SECONDS
from fednews.shared.gateway.ranking import DEFAULT_AMONG, DEFAULT_DIVERSITY
from fednews.shared.gateway.signals import Editorial, Trends
from fednews.shared.protocol.pacing import COHORT_SECONDS, UPLOAD_SECONDS
from fednews.shared.protocol.trending import phase_of
from fednews.shared.storage.database import Database

MAX_SHOWN = 10_000
MAX_ID_LENGTH = 1000
MAX_FEED = 1000
LONGEST_INTERVAL = 365 * 86_400.0
# Erasing old clicks and choosing vectors to keep always takes this long, as the server sees it.
TIDY_SECONDS = 0.2
Articles = Iterable[Article | str]


class Client:
    """One reader's feed and their part in training.

    Only `sync`, `participate` and `recall` go online, and the thread that `start` begins.
    """

    def __init__(
        self, store: Database, connection: Connection | None, token: str | None, policy: Policy
    ) -> None:
        self.policy = policy
        self._store = store
        self._connection = connection
        self._token = token
        self._published: PublishedModel | None = None
        self._syncing = threading.Lock()
        self._background: threading.Thread | None = None
        self._trends = SignalFile("trends", Trends)
        self._editorial = SignalFile("editorial", Editorial)
        self._traffic = TrafficRecord(store)
        if connection:
            connection.on_transfer = self._traffic.note
        self._joined: dict[type, object] = {}  # by type of offer: the last round, the last window

    @classmethod
    def open(
        cls,
        path: Path | str,
        server: str | None = None,
        token: str | None = None,
        policy: Policy | None = None,
        *,
        authority: Path | str | None = None,
        files: str | None = None,
        timeout: float = 10.0,
    ) -> Self:
        """Open or create a reader's store, without going online.

        `server` is reached over TLS unless it is on loopback. `authority` is a PEM file to trust in
        place of the usual roots, and `files` the address of a CDN that mirrors the public files.
        """
        timeout = positive_number("timeout", timeout, MAX_WAIT_SECONDS)
        for name, text in [("server", server), ("token", token), ("files", files)]:
            if not isinstance(text, str | None):
                raise InputError(f"{name} must be text, not {type(text).__name__}")
        if not isinstance(policy, Policy | None):
            raise InputError(f"policy must be a Policy, not {type(policy).__name__}")
        trusted = _path("authority", authority) if authority else None
        connection = None
        if server is not None or files:
            connection = Connection(server, trusted, files, timeout)
        try:
            store = open_store(_path("path", path))
        except OSError as error:
            raise StorageError(f"the store {path} cannot be opened: {error.strerror}") from error
        if connection:  # otherwise the first call's time would tell how much there was to erase
            connection.silent_until = time.monotonic() + TIDY_SECONDS
        if token:
            token = token.strip()
        client = cls(store, connection, token, policy or Policy())
        with suppress(StorageError):  # a full disk can still rank
            client._expire(Stop())
        return client

    def close(self) -> None:
        """End the calls that are under way, and wait for the background thread to stop."""
        if self._connection:
            self._connection.close()
        if self._background and self._background is not threading.current_thread():
            self._background.join()
        self._traffic.save()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def recommend(
        self,
        count: int = 10,
        *,
        category: str | None = None,
        diversity: float = DEFAULT_DIVERSITY,
        among: Articles | int = DEFAULT_AMONG,
    ) -> list[Article]:
        """Return up to `count` unread articles, best first, each with its `reason`.

        `among` is how many of the newest to choose from, or else the articles themselves. Before
        the first sync there are none.
        """
        count = whole_number("count", count, 0, MAX_FEED)
        if not 0 <= number("diversity", diversity) <= 1:
            raise InputError(f"diversity must be from 0 to 1, not {diversity}")
        if category is not None:
            category = _category(category)
        if isinstance(among, Number):
            choice: list[str] | int = whole_number("among", among, 0)
        else:
            choice = _ids("among", among)
        published = self._current()
        if not published:
            return []
        with self._store.reading() as db:
            ranker = Ranker(db, History(db, self.policy.retention_days), published)
            trends = self._trends.read(db)
            editorial = self._editorial.read(db)
        return ranker.recommend(
            count,
            diversity=diversity,
            among=choice,
            category=category,
            trends=trends,
            editorial=editorial,
        )

    def similar(self, article: Article | str, count: int = 5) -> list[Article]:
        """Return up to `count` unread articles that are like this one, the most alike first."""
        id_ = _id(article)
        count = whole_number("count", count, 0, MAX_FEED)
        published = self._current()
        if not published:
            return []
        with self._store.reading() as db:
            ranker = Ranker(db, History(db, self.policy.retention_days), published)
        return ranker.similar(id_, count)

    def record(self, shown: Articles, clicked: Articles = ()) -> None:
        """Store an impression; it is on disk when this returns. Give articles, or their ids."""
        shown_ids = _ids("shown", shown)
        clicked_ids = _ids("clicked", clicked)
        if len(shown_ids) > MAX_SHOWN:
            raise InputError(
                f"an impression may have {MAX_SHOWN:,} articles, not {len(shown_ids):,}"
            )
        if not set(clicked_ids) <= set(shown_ids):
            raise InputError("every clicked article must be among those shown")
        if shown_ids:
            published = self._current() if clicked_ids else None
            titles = published.catalogue.titles(clicked_ids) if published else {}
            with self._store.writing() as db:
                History(db, self.policy.retention_days).record(shown_ids, clicked_ids, titles)
            # A sync may have had no time for this. If it fails, the impression is stored anyway.
            with suppress(StorageError):
                self._keep_needed_vectors(Stop())

    @property
    def clicks(self) -> list[str]:
        """The ids of the articles that were clicked, oldest first."""
        with self._store.reading() as db:
            return History(db, self.policy.retention_days).clicks()

    def forget(self, article: Article | str | None = None) -> None:
        """Erase the click on one article, or else all that the reader was shown and clicked.

        The ledger stays, and so does what is blocked.
        """
        id_ = None if article is None else _id(article)
        with self._store.writing() as db:
            history = History(db, self.policy.retention_days)
            if id_ is None:
                history.erase()
            else:
                history.erase_click(id_)

    def block(self, *, category: str | None = None, article: Article | str | None = None) -> None:
        """Keep a category, or one article, out of all that is recommended. The choice is stored."""
        chosen = _blocks(category, article)
        with self._store.writing() as db:
            blocks.add(db, chosen)

    def unblock(self, *, category: str | None = None, article: Article | str | None = None) -> None:
        """Undo `block`."""
        chosen = _blocks(category, article)
        with self._store.writing() as db:
            blocks.remove(db, chosen)

    @property
    def blocked(self) -> blocks.Blocked:
        """The categories and the articles that the reader has blocked."""
        with self._store.reading() as db:
            return blocks.stored(db)

    @property
    def budget(self) -> Spending:
        """The reader's privacy budget, and how much of it is spent."""
        with self._store.reading() as db:
            return DeviceLedger(db, self.policy).spending()

    @property
    def training(self) -> bool:
        """Whether the reader takes part in training.

        Set it to False to opt out and keep the feed. The choice is stored.
        """
        return bool(self._device().training)

    @training.setter
    def training(self, allowed: bool) -> None:
        allowed = switch("training", allowed)
        with self._store.writing() as db:
            db.execute("UPDATE device SET training = ?", (allowed,))

    @property
    def model_version(self) -> int | None:
        """The number of the model in use, or None before the first sync."""
        published = self._current()
        return published.model.number if published else None

    @property
    def traffic(self) -> list[Transfer]:
        """The latest messages that this object has exchanged, oldest first."""
        return list(self._connection.transfers.copy()) if self._connection else []

    @property
    def traffic_totals(self) -> list[TrafficTotal]:
        """All that has ever left this device, with a total for each kind of message."""
        return self._traffic.totals()

    @property
    def last_sync(self) -> datetime | None:
        """When a sync last succeeded, or None if none has."""
        return self._traffic.last_sync()

    def sync(self) -> None:
        """Fetch the public files that have changed, and enrol with a token not yet used."""
        with self._saving_traffic():
            self._sync(feed_only=True)

    def participate(self, wait: float = 60.0) -> Outcome:
        """Sync, and join one round or one window of trending.

        With a helper, that is one upload. Otherwise a cohort must form within `wait` seconds.
        Call it on a schedule, never because of a click: the server sees when a device calls.
        """
        wait = positive_number("wait", wait, MAX_WAIT_SECONDS)
        with self._saving_traffic():
            return self._participate(wait)

    def recall(self, personal: bool = True) -> None:
        """Replace the articles on the device by those that suit a noised account of its interests.

        That is charged to the budget. Without `personal`, or if the reader has opted out, the
        query is only noise, and is free. Call it on a schedule, never because of a click.
        """
        personal = switch("personal", personal)
        if not self.policy.recall_epsilon:
            raise InputError("recall is off unless the policy has a recall_epsilon")
        with self._saving_traffic():
            _, published = self._sync()
            with self._syncing:
                personal = personal and self.training
                manifest = recall(
                    self._store, self.policy, self._online(), published, personal=personal
                )
                _, model = published.names
                self._move_to((manifest, model), published)
                self._tidy()

    def start(self, every: float | None = None, report: Report | None = None) -> None:
        """Sync and participate in the background, until `close`.

        With a helper, it uploads exactly `every` 60 seconds. Otherwise it pauses for about 900.
        """
        closed = self._online().closed
        if every is None:
            every = UPLOAD_SECONDS if self.policy.helper else COHORT_SECONDS
        every = positive_number("every", every, LONGEST_INTERVAL)
        if report is not None and not callable(report):
            raise InputError(f"report must be a function, not {report!r}")
        if self._background:
            raise InputError("a client can be started only once")
        loop = partial(call_for_cohorts, self.participate, closed, every, report)
        if self.policy.helper:
            phase = phase_of(self._device().public_key)
            loop = partial(
                upload_on_timer, self.sync, self.participate, closed, every, phase, report
            )
        self._background = threading.Thread(target=loop, name="fednews", daemon=True)
        self._background.start()

    @contextmanager
    def _saving_traffic(self) -> Iterator[None]:
        """Store the totals once the block's last message has left, however it ends."""
        try:
            yield
        finally:
            self._traffic.save()

    def _participate(self, wait: float) -> Outcome:
        try:
            notice, published = self._sync()
        except (RefusalError, NetworkError, StorageError) as error:
            return Outcome.of(error)
        if absence := self._online().absence:  # the feed came from the mirror
            return Outcome.of(absence)
        device = self._device()
        if not device.training:
            return Outcome("idle", OPTED_OUT)
        if not device.token_hash:
            return Outcome("refused", "this device is not enrolled; it needs a token")
        if self.policy.helper:
            return upload_once(self._store, self.policy, self._online(), published, notice)
        if notice.HasField("sealing_key"):
            return Outcome(
                "refused", "the server takes one-shot uploads; the policy pins no helper"
            )
        return self._join_an_offer(notice, published, device, wait)

    def _join_an_offer(
        self, notice: pb.Notice, published: PublishedModel, device: DeviceRecord, wait: float
    ) -> Outcome:
        """Try the training round and then the trending window, until one of them is charged."""
        outcome = Outcome("idle", "no round is open")
        deadline = time.monotonic() + wait
        offers: list[tuple[pb.Offer | pb.TrendOffer, object]] = [
            (notice.offer, (notice.model, notice.offer.round)),
            (notice.trend_offer, notice.trend_offer.window),
        ]
        for offer, round_key in offers:
            if not offer.HasField("mechanism") or wait <= 0:
                continue
            if round_key == self._joined.get(type(offer)):
                outcome = Outcome("idle", "this device has had its turn in this round")
                continue
            participation = Participation(
                store=self._store,
                policy=self.policy,
                connection=self._online(),
                published=published,
                device=device,
                offer=offer,
            )
            if participation.is_due():
                outcome = participation.run(wait)
                wait = deadline - time.monotonic()
            if outcome.status in ("contributed", "dropped"):
                self._joined[type(offer)] = round_key
                break
        return outcome

    def _sync(self, feed_only: bool = False) -> tuple[pb.Notice, PublishedModel]:
        """Bring the store up to the server's notice, and return that and the model it names.

        From its first message to its last, nothing here reads a click.
        """
        with self._syncing:
            old = self._current()
            notice = self._online().look(feed_only)
            manifest = notice.manifest
            if self.policy.recall_epsilon:
                manifest = own_manifest(self._store, self._online(), notice.model, old)
            names = manifest, notice.model
            published = old
            if not published or published.names != names:
                try:
                    published = self._move_to(names, old)
                except MissingFileError:  # another process moved the store on, or a file is damaged
                    published = self._move_to(names, old)
            self._trends.follow(self._store, self._online(), notice.trends)
            self._editorial.follow(self._store, self._online(), notice.editorial)
            self._traffic.note_sync()
            try:
                self._enrol()
            except NetworkError:
                if not (feed_only and self._online().has_mirror):  # else the next sync enrols
                    raise
            if old and published is not old:
                self._tidy()
            return notice, published

    def _move_to(self, names: tuple[bytes, bytes], old: PublishedModel | None) -> PublishedModel:
        """Download the manifest and the model with these names, and put them in use."""
        published = PublishedModel.download(self._store, self._online(), names, old)
        with self._store.writing() as db:
            published.adopt(db, old)
        self._published = published
        return published

    def _tidy(self) -> None:
        """Erase old clicks and choose the vectors to keep, in a fixed time.

        What does not fit in the time is left for the next `record`, and nothing is lost.
        """

        def work(stop: Stop) -> None:
            self._expire(stop)
            self._keep_needed_vectors(stop)

        self._traffic.save()  # now, as a later write might wait for work that has overrun
        # Half is for the disk, which cannot be stopped while it commits.
        on_time(work, TIDY_SECONDS, self._online().closed, share=0.5)

    def _enrol(self) -> None:
        device = self._device()
        if not (self._token and device.training):
            return
        self._online().enrolment = pb.Enrolment(token=self._token, identity=device.public_key)
        token_hash = hashlib.sha256(self._token.encode()).digest()
        if token_hash != device.token_hash:
            self._online().enrol(self._token, device.public_key)
            with self._store.writing() as db:
                db.execute("UPDATE device SET token_hash = ?", (token_hash,))

    def _current(self) -> PublishedModel | None:
        """Return the store's published model, which another process may have changed."""
        device = self._device()
        published = self._published
        if device.manifest and device.model:
            names = device.manifest, device.model
            if not published or published.names != names:
                with suppress(MissingFileError):  # the next sync mends it
                    published = PublishedModel.load(self._store, names)
                    self._published = published
        return published

    def _device(self) -> DeviceRecord:
        with self._store.reading() as db:
            return DeviceRecord.read(db)

    def _expire(self, stop: Stop) -> None:
        """Erase impressions that are older than the policy's retention."""
        with self._store.reading() as db:
            is_due = History(db, self.policy.retention_days).is_due_to_expire
        if is_due:
            with self._store.writing() as db:
                stop.watch(db)
                History(db, self.policy.retention_days).expire()

    def _keep_needed_vectors(self, stop: Stop) -> None:
        """Of the articles that have left the catalogue, keep those that the history needs."""
        with self._store.reading() as db:
            is_due = has_departed(db)
        published = self._current() if is_due else None
        if published:
            with self._store.writing() as db:
                stop.watch(db)
                # All that is stored counts, because a wrong clock may be hiding some of it.
                published.keep_needed_vectors(db, History(db, math.inf))

    def _online(self) -> Connection:
        if not self._connection:
            raise InputError("this client was opened without a server")
        return self._connection


def _path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a file's path, not {value!r}")
    return Path(value)


def _category(value: object) -> str:
    if not isinstance(value, str) or len(value) > MAX_ID_LENGTH:
        raise InputError(f"a category must be text, of up to {MAX_ID_LENGTH:,} characters")
    return str(value)


def _blocks(category: object, article: object) -> list[blocks.Block]:
    chosen = []
    if category is not None:
        chosen.append(blocks.Block.of_category(_category(category)))
    if article is not None:
        chosen.append(blocks.Block("article", _id(article)))
    if not chosen:
        raise InputError("name a category or an article")
    return chosen


def _id(article: object) -> str:
    """Return the id of an argument that is an article, or an id already."""
    id_ = article.id if isinstance(article, Article) else article
    if not (isinstance(id_, str) and 0 < len(id_) <= MAX_ID_LENGTH):
        raise InputError(f"an article's id must be text, of 1 to {MAX_ID_LENGTH:,} characters")
    return str(id_)  # numpy's strings too


def _ids(name: str, articles: object) -> list[str]:
    """Return the distinct ids of the argument called `name`, in their order."""
    if isinstance(articles, str) or not isinstance(articles, Iterable):
        raise InputError(f"as {name}, give a list of articles, even for one")
    return list(dict.fromkeys(map(_id, articles)))
