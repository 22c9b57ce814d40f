"""The public files of a version: its catalogue, its graphs and its weights.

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

from fednews.server.recommending.basis import topic_centres
from fednews.server.recommending.onnx_export import BLOCK, DeviceGraphs
from fednews.server.service import articles
from fednews.server.service.gateway.recall import RecallIndex
from fednews.server.service.publishing.trainer import Trainer
from fednews.server.service.rounds import windows
from fednews.server.service.state import fact, set_fact
from fednews.server.service.versions import Version
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Bundle, encode_bundle
from fednews.shared.gateway.interests import BASIS, VECTORS
from fednews.shared.protocol.rounds import Publication
from fednews.shared.storage.atomic import atomic_file

# A file has up to LARGE articles. The newest, until they fill one, are in files of SMALL.
LARGE = 1024
SMALL = 32
# A file outlives its use by this long, as a device may be part-way through an older manifest.
GRACE_SECONDS = 86_400
_FILES_FOR_INTERESTS = 64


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

    def refresh(self) -> Published:
        """Write the files that have changed since the last call, and return what to serve."""
        database = self._state.database
        last = self._published
        with database.reading() as db:
            version = Version.current(db)
            revision = fact(db, "revision")
        if last and (last.version, last.revision) == (version, revision):
            return last
        assert version, "the trainer makes the first"
        with database.writing() as db:
            groups = _group_into_files(db)
            self._names = dict(db.execute("SELECT recipe, name FROM files"))
        self._used = set()
        manifest = self._manifest(version, groups)
        model = self._model(version)
        index = None
        if self._trainer.settings.recall:
            recipe = f"interests {version.fit}"
            model.interests = self._file(recipe, partial(self._interests, manifest))
            index = self._recall_index(manifest, model.interests)
        notice = pb.Notice(
            version=calls.VERSION,
            manifest=self._small_file(manifest),
            model=self._small_file(model),
        )
        with database.writing() as db:  # to serve, if a later start cannot publish
            set_fact(db, "notice", notice.SerializeToString().hex())
        self._in_notice = self._used.copy()
        self._delete_unused()
        live = sum(list(group.values()).count(True) for group in groups)
        self._published = Published(
            version=version, revision=revision, live=live, notice=notice, recall=index
        )
        return self._published

    def refresh_trends(self) -> bytes:
        """Return the name of the file of trends, as of the last window that has ended, if any."""
        settings = self._trainer.settings
        with self._state.database.reading() as db:
            summed = windows.last_summed(db, settings)
            if not summed:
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

    def _manifest(self, version: Version, groups: list[dict[int, bool]]) -> pb.Manifest:
        """Write a bundle for each group of articles, and return the list of them."""
        news = self._trainer.base(version).news.default
        manifest = pb.Manifest(dim=news.dim, space=self._space(version))
        for group in groups:
            numbers = json.dumps(list(group))
            recipe = f"bundle {version.base} {hashlib.sha256(numbers.encode()).hexdigest()}"
            name = self._file(recipe, partial(self._bundle, version, numbers))
            retired = np.packbits([not live for live in group.values()], bitorder="little")
            bitmap = retired.tobytes() if retired.any() else b""
            manifest.entries.add(name=name, articles=len(group), retired=bitmap)
        return manifest

    def _interests(self, manifest: pb.Manifest) -> bytes:
        """Return the file with the basis for recall: the centres of clusters of articles.

        They are fitted to a sample of files that is spread over the catalogue.
        """
        spacing = len(manifest.entries) // _FILES_FOR_INTERESTS + 1
        entries = manifest.entries[::spacing]
        bundles = [
            Bundle(self._read(entry.name), entry.articles, manifest.dim) for entry in entries
        ]
        if not bundles:
            raise InputError("the catalogue has no live article")
        content = ArticleVectors.concatenate([bundle.vectors for bundle in bundles]).content()
        basis = topic_centres(torch.from_numpy(content), BASIS).numpy().astype("<f4").tobytes()
        message = pb.Interests(basis=basis, vectors=VECTORS, dim=manifest.dim, space=manifest.space)
        return message.SerializeToString()

    def _recall_index(self, manifest: pb.Manifest, interests_name: bytes) -> RecallIndex:
        interests = pb.Interests.FromString(self._read(interests_name))
        basis = np.frombuffer(interests.basis, "<f4").reshape(-1, manifest.dim)
        last = self._published.recall if self._published else None
        return RecallIndex.build(manifest, basis, self._read, last)

    def _read(self, name: bytes) -> bytes:
        return self._state.file(name).read_bytes()

    def _bundle(self, version: Version, numbers: str) -> bytes:
        """Encode the articles whose numbers are in this JSON list, and return their file."""
        news = self._trainer.base(version).news.default
        with self._state.database.reading() as db:
            rows = articles.select(db, "number IN (SELECT value FROM json_each(?))", numbers)
            seen = [name for [name] in db.execute("SELECT name FROM categories ORDER BY number")]
        encoded = news.encode(articles.as_columns(rows), self._trainer.progress, seen)
        return encode_bundle(rows, news.epoch(encoded).vectors)

    def _model(self, version: Version) -> pb.Model:
        """Write the model's two graphs, and return the message that names them."""
        settings = self._trainer.settings

        @cache
        def graphs() -> DeviceGraphs:
            recommender = self._trainer.base(version)
            # The graphs need an epoch's basis and sizes, but none of its articles.
            zeros = np.zeros((1, len(recommender.news.default.centre)), np.float32)
            any_article = Articles(ids=[""], categories=[""], titles=[""], vectors=zeros)
            epoch = recommender.news.epoch(recommender.news.encode(any_article))
            if not settings.train_news:
                epoch = replace(epoch, directions=0)
            publication = Publication(epoch, recommender.model, settings.shape)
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

    def _small_file(self, message: pb.Manifest | pb.Model | pb.Trends) -> bytes:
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
