"""The public files of a version: its catalogue, its graphs, its weights and its first feed.

Articles are numbered in order of publication, and files are cut by those numbers. So an addition
changes only the last few files, and a retirement only the manifest.
"""

import hashlib
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from google.protobuf.message import Message

from fednews.server.recommending.basis import topic_centres
from fednews.server.recommending.device_model import newcomer_scores
from fednews.server.recommending.onnx_export import BLOCK, DeviceGraphs
from fednews.server.service import articles, editorial
from fednews.server.service.gateway.recall import RecallIndex
from fednews.server.service.publishing.first_feed import first_feed
from fednews.server.service.publishing.trainer import Trainer
from fednews.server.service.rounds import windows
from fednews.server.service.state import fact, set_fact
from fednews.server.service.versions import Version
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.catalogue import Articles, Epoch
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Bundle, encode_bundle, encode_details
from fednews.shared.gateway.catalogue import Catalogue
from fednews.shared.gateway.interests import BASIS, VECTORS
from fednews.shared.gateway.ranking import Floats, Integers, ages_at
from fednews.shared.gateway.signals import Editorial, Trends
from fednews.shared.protocol.rounds import Publication
from fednews.shared.storage.atomic import atomic_file

# A file has up to LARGE articles. The newest, until they fill one, are in files of SMALL.
LARGE = 1024
SMALL = 32
# A file outlives its use by this long, as a device may be part-way through an older manifest.
GRACE_SECONDS = 86_400
# The first feed is made again this often, because articles age and trends fade.
FIRST_FEED_SECONDS = 300
_FILES_FOR_INTERESTS = 64
_EMPTY_FILE = calls.file_name(b"")
_IN_LIST = "number IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Published:
    """What the gateway serves for one version of the model and one revision of the articles."""

    version: Version
    revision: int  # of the articles
    live: int  # articles
    notice: pb.Notice  # without trends or offers
    recall: RecallIndex | None


class Publisher:
    """Writes the files that devices download, and deletes those that are no longer used.

    Each file has a recipe: a string that names all that its content follows from. A file is made
    only if there is none yet for its recipe.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._state = trainer.state
        self._published: Published | None = None
        self._names: dict[str, bytes] = {}  # of files, by recipe
        self._used: set[str] = set()  # recipes, of the publication that is being made
        self._in_notice: set[str] = set()  # recipes, of the last one that was finished
        self._trends_sources: object = None  # what the file of trends follows from
        self._trends_name = b""
        self._bundles: dict[tuple[bytes, bytes], Bundle] = {}  # decoded, by their files' names
        self._catalogue: Catalogue | None = None  # as devices hold it
        self._of_catalogue: set[str] = set()  # recipes, of its files and the model's
        self._front_sources: object = None  # what the editors' file and the first feed follow from
        self._front_lasts = 0.0, 0.0  # from when and until when they are up to date

    def refresh(self) -> Published:
        """Write the files that have changed since the last call, and return what to serve."""
        with self._state.database.reading() as db:
            version = Version.current(db)
            revision = fact(db, "revision")
            editorial_revision = fact(db, editorial.REVISION)
        assert version, "the trainer makes the first"
        published = self._published
        if not published or (published.version, published.revision) != (version, revision):
            published = self._publish_catalogue(version, revision)
        sources = version.number, revision, editorial_revision, self._trends_name
        now = time.time()
        made, due = self._front_lasts
        if (
            published is not self._published
            or sources != self._front_sources
            or not made <= now < due
        ):
            published = self._publish_front(published, now)
            self._front_sources = sources
        return published

    def refresh_trends(self) -> bytes:
        """Return the name of the file of trends, as of the last window that has ended, if any."""
        settings = self._trainer.settings
        with self._state.database.reading() as db:
            summed = windows.last_summed(db, settings)
            if not summed:
                self._trends_sources = None
                self._trends_name = b""
                return b""
            sources = summed, fact(db, "revision")
            if sources == self._trends_sources:
                return self._trends_name
            untrended = partial(self._trainer.untrended_scores, db)
            trends = windows.trends_file(db, settings, summed[0], untrended)
        self._trends_name = self._small_file(trends)
        self._trends_sources = sources
        self._delete_unused()
        return self._trends_name

    def _publish_catalogue(self, version: Version, revision: int) -> Published:
        """Write the articles' files and the model's."""
        database = self._state.database
        with database.writing() as db:
            groups = _group_into_files(db)
            self._names = dict(db.execute("SELECT recipe, name FROM files"))
        self._used = set()
        manifest = self._manifest(version, groups)
        model = self._model(version)
        bundles = self._decoded(manifest)
        self._catalogue = Catalogue(manifest, bundles)
        index = None
        if self._trainer.settings.recall:
            recipe = f"interests {version.fit}"
            model.interests = self._file(recipe, partial(self._interests, manifest, bundles))
            index = self._recall_index(manifest, bundles, model.interests)
        notice = pb.Notice(
            version=calls.VERSION,
            manifest=self._small_file(manifest),
            model=self._small_file(model),
        )
        self._of_catalogue = self._used.copy()
        live = len(self._catalogue.newest)
        return Published(version=version, revision=revision, live=live, notice=notice, recall=index)

    def _publish_front(self, published: Published, now: float) -> Published:
        """Write the editors' file and the first feed, and put the whole publication in use."""
        database = self._state.database
        catalogue = self._catalogue
        assert catalogue
        with database.reading() as db:
            chosen = editorial.public_file(db, now)
            self._names = dict(db.execute("SELECT recipe, name FROM files"))
        self._used = set()
        choices = Editorial(chosen.SerializeToString())
        trends = Trends(self._read(self._trends_name) if self._trends_name else b"")
        score = partial(self._newcomer_scores, published.version, catalogue, now)
        notice = pb.Notice()
        notice.CopyFrom(published.notice)
        notice.editorial = self._small_file(chosen) if chosen.ByteSize() else b""
        notice.first_feed = self._small_file(first_feed(catalogue, score, trends, choices, now))
        if not self._published or notice != self._published.notice:
            with database.writing() as db:  # to serve, if a later start cannot publish
                set_fact(db, "notice", notice.SerializeToString().hex())
            self._in_notice = self._of_catalogue | self._used
            self._delete_unused()
        self._front_lasts = now, min(now + FIRST_FEED_SECONDS, choices.next_end(now))
        self._published = replace(published, notice=notice)
        return self._published

    def _manifest(self, version: Version, groups: list[dict[int, bool]]) -> pb.Manifest:
        """Write a bundle for each group of articles, and return the list of them."""
        news = self._trainer.base(version).news.default
        manifest = pb.Manifest(dim=news.dim, space=self._space(version))
        for group in groups:
            numbers = json.dumps(list(group))
            digest = hashlib.sha256(numbers.encode()).hexdigest()
            recipe = f"bundle {version.base} {digest}"
            name = self._file(recipe, partial(self._bundle, version, numbers))
            details = self._file(f"details {digest}", partial(self._details, numbers))
            retired = np.packbits([not live for live in group.values()], bitorder="little")
            bitmap = retired.tobytes() if retired.any() else b""
            entry = manifest.entries.add(name=name, articles=len(group), retired=bitmap)
            if details != _EMPTY_FILE:
                entry.details = details
        return manifest

    def _decoded(self, manifest: pb.Manifest) -> list[Bundle]:
        """Return the manifest's bundles, and read only those that the last one lacked."""
        bundles = {}
        for entry in manifest.entries:
            names = entry.name, entry.details
            bundle = self._bundles.get(names)
            if bundle is None:
                details = self._read(entry.details) if entry.details else b""
                bundle = Bundle(self._read(entry.name), entry.articles, manifest.dim, details)
            bundles[names] = bundle
        self._bundles = bundles
        return [bundles[entry.name, entry.details] for entry in manifest.entries]

    def _interests(self, manifest: pb.Manifest, bundles: list[Bundle]) -> bytes:
        """Return the file with the basis for recall: the centres of clusters of articles.

        They are fitted to a sample of files that is spread over the catalogue.
        """
        bundles = bundles[:: len(bundles) // _FILES_FOR_INTERESTS + 1]
        if not bundles:
            raise InputError("the catalogue has no live article")
        content = ArticleVectors.concatenate([bundle.vectors for bundle in bundles]).content()
        basis = topic_centres(torch.from_numpy(content), BASIS).numpy().astype("<f4").tobytes()
        message = pb.Interests(basis=basis, vectors=VECTORS, dim=manifest.dim, space=manifest.space)
        return message.SerializeToString()

    def _recall_index(
        self, manifest: pb.Manifest, bundles: list[Bundle], interests_name: bytes
    ) -> RecallIndex:
        interests = pb.Interests.FromString(self._read(interests_name))
        basis = np.frombuffer(interests.basis, "<f4").reshape(-1, manifest.dim)
        last = self._published.recall if self._published else None
        return RecallIndex.build(manifest, bundles, basis, last)

    def _read(self, name: bytes) -> bytes:
        return self._state.file(name).read_bytes()

    def _bundle(self, version: Version, numbers: str) -> bytes:
        """Encode the articles whose numbers are in this JSON list, and return their file."""
        news = self._trainer.base(version).news.default
        with self._state.database.reading() as db:
            rows = articles.select(db, _IN_LIST, numbers)
            seen = [name for [name] in db.execute("SELECT name FROM categories ORDER BY number")]
        encoded = news.encode(articles.as_columns(rows), self._trainer.progress, seen)
        return encode_bundle(rows, news.epoch(encoded).vectors)

    def _details(self, numbers: str) -> bytes:
        """Return the file with the details of the articles whose numbers are in this JSON list."""
        with self._state.database.reading() as db:
            return encode_details(articles.select(db, _IN_LIST, numbers))

    def _empty_epoch(self, version: Version) -> Epoch:
        """Return an epoch for its basis and sizes. It has one article, which means nothing."""
        news = self._trainer.base(version).news
        zeros = np.zeros((1, len(news.default.centre)), np.float32)
        any_article = Articles(ids=[""], categories=[""], titles=[""], vectors=zeros)
        epoch = news.epoch(news.encode(any_article))
        return epoch if self._trainer.settings.train_news else replace(epoch, directions=0)

    def _newcomer_scores(
        self, version: Version, catalogue: Catalogue, now: float, rows: Integers
    ) -> Floats:
        """Score rows for a reader with no history, from the very vectors that devices hold."""
        vectors = catalogue.vectors(rows, len(rows))
        epoch = replace(self._empty_epoch(version), ids=[""] * len(rows), vectors=vectors)
        weights = np.frombuffer(version.weights, "<f4")
        ages = ages_at(now, catalogue.published[rows])
        return newcomer_scores(self._trainer.base(version).model, epoch, weights, ages)

    def _model(self, version: Version) -> pb.Model:
        """Write the model's two graphs, and return the message that names them."""
        settings = self._trainer.settings

        @cache
        def graphs() -> DeviceGraphs:
            model = self._trainer.base(version).model
            publication = Publication(self._empty_epoch(version), model, settings.shape)
            return DeviceGraphs(publication, settings.clip)

        return pb.Model(
            number=version.number,
            weights=version.weights,
            score_graph=self._file(f"score {version.fit}", lambda: graphs().export_score()),
            update_graph=self._file(f"update {version.fit}", lambda: graphs().export_update()),
            history=settings.max_history,
            impressions=settings.max_impressions,
            candidates=settings.max_candidates,
            block=BLOCK,
        )

    def _space(self, version: Version) -> bytes:
        """Return a name that two versions share only if their vectors can be compared."""
        centre = self._trainer.base(version).news.default.centre
        return hashlib.sha256(centre.cpu().numpy().data).digest()

    def _small_file(self, message: Message) -> bytes:
        """Write a message that is cheap to make, with its hash as the recipe; return its name."""
        content = message.SerializeToString()
        return self._file(calls.file_name(content).hex(), lambda: content)

    def _file(self, recipe: str, make: Callable[[], bytes]) -> bytes:
        """Return the name of a recipe's file, and first `make` it if it is missing or damaged."""
        self._used.add(recipe)
        name = self._names.get(recipe)
        if name and self._is_whole(name):
            return name
        content = make()
        name = calls.file_name(content)
        self._names[recipe] = name
        with atomic_file(self._state.file(name)) as draft:
            draft.write_bytes(content)
        with self._state.database.writing() as db:
            db.execute("REPLACE INTO files VALUES (?, ?, NULL)", (recipe, name))
        return name

    def _is_whole(self, name: bytes) -> bool:
        """Whether a file is there. Until the first publication, its content is checked too."""
        path = self._state.file(name)
        if not path.is_file():
            return False
        return self._published is not None or calls.file_name(path.read_bytes()) == name

    def _delete_unused(self) -> None:
        """Note when files fall out of use, and delete those whose time of grace is over."""
        if not self._in_notice:  # an earlier start's files are being served
            return
        now = time.time()
        in_use = [*self._in_notice, self._trends_name.hex()]
        with self._state.database.writing() as db:
            db.execute(
                "UPDATE files SET dropped = iif(recipe IN (SELECT value FROM json_each(?)),"
                " NULL, coalesce(dropped, ?))",
                (json.dumps(in_use), now),
            )
            delete = "DELETE FROM files WHERE dropped < ? RETURNING name"
            old = set(db.execute(delete, (now - GRACE_SECONDS,)))
            old -= set(db.execute("SELECT name FROM files"))  # two recipes may give one content
        for [name] in old:
            self._state.file(name).unlink(missing_ok=True)


def _group_into_files(db: sqlite3.Connection) -> list[dict[int, bool]]:
    """Return each file's articles, by number, and whether each is live.

    A file that is half retired drops its retired articles for good.
    """
    [last] = db.execute("SELECT max(number) FROM articles").fetchone()
    groups: dict[int, dict[int, bool]] = defaultdict(dict)
    query = "SELECT number, standing = 'live' FROM articles WHERE standing IN ('live', 'retired')"
    for number, live in sorted(db.execute(query)):
        size = LARGE if number < last - last % LARGE else SMALL
        groups[number - number % size][number] = bool(live)
    for group in groups.values():
        retired = [number for number, live in group.items() if not live]
        if 2 * len(retired) >= len(group):
            update = "UPDATE articles SET standing = 'gone' WHERE number = ?"
            db.executemany(update, [[number] for number in retired])
            for number in retired:
                del group[number]
    return [group for group in groups.values() if group]
