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
from fednews.shared.catalogue import Articles, dequantise
from fednews.shared.errors import InputError
from fednews.shared.gateway import calls
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Bundle, Vectors, encode_bundle
from fednews.shared.gateway.interests import BASIS, VECTORS
from fednews.shared.protocol.rounds import Publication
from fednews.shared.storage.atomic import atomic_file

# A file has up to LARGE articles. The newest, until they fill one, are in files of SMALL.
LARGE, SMALL = 1024, 32
# A device may be part-way through an older manifest.
GRACE_SECONDS = 86_400


@dataclass(frozen=True)
class Published:
    version: Version
    revision: int  # of the articles
    live: int
    notice: pb.Notice  # without trends or offers
    recall: RecallIndex | None


class Publisher:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._state = trainer, trainer.state
        self._published: Published | None = None
        self._names: dict[str, bytes] = {}  # by recipe: all that a file's content follows from
        self._used: set[str] = set()  # by the publication that is being made
        self._in_notice: set[str] = set()
        self._trends: tuple[object, bytes] = None, b""  # what the file follows from, and its name

    def refresh(self) -> Published:
        """Write what has changed since the last call."""
        database, last = self._state.database, self._published
        with database.reading() as db:
            version, revision = Version.current(db), fact(db, "revision")
        if last and (last.version, last.revision) == (version, revision):
            return last
        assert version, "the trainer makes the first"
        with database.writing() as db:
            groups = _cut(db)
            self._names = dict(db.execute("SELECT recipe, name FROM files"))
        self._used = set()
        manifest, model, index = self._manifest(version, groups), self._model(version), None
        if self._trainer.settings.recall:
            model.interests = self._file(
                f"interests {version.fit}", partial(self._interests, manifest)
            )
            basis = np.frombuffer(pb.Interests.FromString(self._read(model.interests)).basis, "<f4")
            index = RecallIndex.build(
                manifest, basis.reshape(-1, manifest.dim), self._read, last.recall if last else None
            )
        notice = pb.Notice(
            version=calls.VERSION,
            manifest=self._small_file(manifest),
            model=self._small_file(model),
        )
        with database.writing() as db:  # to serve, if a later start cannot publish
            set_fact(db, "notice", notice.SerializeToString().hex())
        self._in_notice = self._used.copy()
        self._sweep()
        live = sum(sum(group.values()) for group in groups)
        self._published = Published(version, revision, live, notice, index)
        return self._published

    def refresh_trends(self) -> bytes:
        """Return the name of the file of trends, as of the last window that has ended, if any."""
        settings = self._trainer.settings
        with self._state.database.reading() as db:
            summed = windows.last_summed(db, settings)
            sources = summed, fact(db, "revision")
            if not summed or sources == self._trends[0]:
                return self._trends[1] if summed else b""
            trends = windows.trends_file(db, settings, summed[0])
        self._trends = sources, self._small_file(trends)
        self._sweep()
        return self._trends[1]

    def _manifest(self, version: Version, groups: list[dict[int, bool]]) -> pb.Manifest:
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
        """The basis is the centres of clusters, in up to 64 files spread over the catalogue."""
        entries = manifest.entries[:: len(manifest.entries) // 64 + 1]
        bundles = [
            Bundle(self._read(entry.name), entry.articles, manifest.dim) for entry in entries
        ]
        if not bundles:
            raise InputError("the catalogue has no live article")
        content = np.concatenate([dequantise(*bundle.vectors[:2]) for bundle in bundles])
        basis = topic_centres(torch.from_numpy(content), BASIS).numpy().astype("<f4").tobytes()
        message = pb.Interests(basis=basis, vectors=VECTORS, dim=manifest.dim, space=manifest.space)
        return message.SerializeToString()

    def _read(self, name: bytes) -> bytes:
        return self._state.file(name).read_bytes()

    def _bundle(self, version: Version, numbers: str) -> bytes:
        news = self._trainer.base(version).news.default
        with self._state.database.reading() as db:
            rows = articles.select(db, "number IN (SELECT value FROM json_each(?))", numbers)
            seen = [name for [name] in db.execute("SELECT name FROM categories ORDER BY number")]
        epoch = news.epoch(news.encode(articles.as_columns(rows), self._trainer.progress, seen))
        vectors = Vectors(epoch.codes, epoch.steps, epoch.appeal, epoch.categories)
        return encode_bundle(rows, vectors)

    def _model(self, version: Version) -> pb.Model:
        settings = self._trainer.settings

        @cache
        def graphs() -> DeviceGraphs:
            recommender = self._trainer.base(version)
            zeros = np.zeros((1, len(recommender.news.default.centre)), np.float32)
            any_article = Articles([""], [""], [""], vectors=zeros)
            epoch = recommender.news.epoch(recommender.news.encode(any_article))
            epoch = epoch if settings.train_news else replace(epoch, directions=0)
            return DeviceGraphs(
                Publication(epoch, recommender.model, settings.shape), settings.clip
            )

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
        return hashlib.sha256(
            self._trainer.base(version).news.default.centre.cpu().numpy().data
        ).digest()

    def _small_file(self, message: pb.Manifest | pb.Model | pb.Trends) -> bytes:
        content = message.SerializeToString()
        return self._file(calls.file_name(content).hex(), lambda: content)

    def _file(self, recipe: str, make: Callable[[], bytes]) -> bytes:
        self._used.add(recipe)
        if (name := self._names.get(recipe)) and self._is_whole(name):
            return name
        content = make()
        name = self._names[recipe] = calls.file_name(content)
        with atomic_file(self._state.file(name)) as draft:
            draft.write_bytes(content)
        with self._state.database.writing() as db:
            db.execute("REPLACE INTO files VALUES (?, ?, NULL)", (recipe, name))
        return name

    def _is_whole(self, name: bytes) -> bool:
        """Contents are checked once, at the start."""
        path = self._state.file(name)
        return path.is_file() and (
            bool(self._published) or calls.file_name(path.read_bytes()) == name
        )

    def _sweep(self) -> None:
        if not self._in_notice:  # an earlier start's files are being served
            return
        now = time.time()
        in_use = [*self._in_notice, self._trends[1].hex()]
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


def _cut(db: sqlite3.Connection) -> list[dict[int, bool]]:
    """Return each file's articles, and which are live. A file that is half retired sheds them."""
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
