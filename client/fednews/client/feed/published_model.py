"""A catalogue and a model that belong together: loading them, and moving on to the next."""

import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from fednews.client.federation.connection import Connection
from fednews.client.feed.catalogue import Catalogue, check_size
from fednews.client.feed.history import Example, History
from fednews.client.feed.model import Model
from fednews.client.feed.onnx_graph import OnnxGraph
from fednews.client.store import DeviceRecord
from fednews.shared.errors import RefusalError, StorageError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Bundle
from fednews.shared.gateway.calls import file_name, parse
from fednews.shared.storage.database import Database

FILES_A_CALL = 8  # each call's files are stored at once, so a broken sync loses little
Loaded = TypeVar("Loaded")
# Files are public and named by their content, so readers in one process share what they hold.
_loaded: WeakValueDictionary[tuple[type, Hashable], Any] = WeakValueDictionary()
_loading = threading.RLock()


class MissingFileError(StorageError):
    """Another process has moved the store on, or a stored file is damaged."""


@dataclass(frozen=True)
class PublishedModel:
    names: tuple[bytes, bytes]  # of the manifest and the model
    files: frozenset[bytes]
    catalogue: Catalogue
    model: Model
    interests: pb.Interests | None

    @classmethod
    def load(cls, store: Database, names: tuple[bytes, bytes]) -> "PublishedModel":
        def read(name: bytes) -> bytes:
            return _read(store, name)

        manifest, model, files = _contents(store, names)

        def bundle(entry: pb.Manifest.Entry) -> Bundle:
            name, size = entry.name, (entry.articles, manifest.dim)
            return _shared(Bundle, (name, size), lambda: Bundle(read(name), *size))

        bundles = map(bundle, manifest.entries)
        catalogue = _shared(Catalogue, names[0], lambda: Catalogue(manifest, list(bundles)))
        score = _shared(
            OnnxGraph, model.score_graph, lambda: OnnxGraph(read(model.score_graph), True)
        )
        update = _shared(OnnxGraph, model.update_graph, lambda: OnnxGraph(read(model.update_graph)))
        interests = parse(pb.Interests, read(model.interests)) if model.interests else None
        return cls(names, frozenset(files), catalogue, Model(model, score, update), interests)

    @classmethod
    def download(
        cls,
        store: Database,
        connection: Connection,
        names: tuple[bytes, bytes],
        old: "PublishedModel | None",
    ) -> "PublishedModel":
        """What is asked for depends on which files the store has, never on clicks."""
        _fetch_missing(store, connection, names)
        needed = _contents(store, names)[2]
        with store.reading() as db:  # files that are in use have been checked
            checked = _names(db) & old.files if old else set()
        _fetch_missing(store, connection, [name for name in needed if name not in checked])
        return cls.load(store, names)

    def kept(self, db: sqlite3.Connection) -> dict[str, bytes]:
        """Return the packed vectors that are held for articles which have left the catalogue."""
        vectors: dict[str, bytes] = {}
        for table in ("kept", "departed"):
            query = f"SELECT article, vector FROM {table} WHERE space = ? AND length(vector) = ?"
            vectors.update(db.execute(query, (self.catalogue.space, self.catalogue.dim + 8)))
        return vectors

    def examples(self, history: History, kept: dict[str, bytes]) -> list[Example]:
        return history.examples(self.model.shape, lambda ids: self.catalogue.known(ids, kept))

    def adopt(self, db: sqlite3.Connection, old: "PublishedModel | None") -> None:
        """Make this the store's edition, and drop all other files. It reads no click.

        No device asks for an article by id, so the vectors of all that leave are set aside.
        """
        stored = _names(db)
        if not self.files <= stored:
            raise MissingFileError("another process is syncing this store")
        if old and old.catalogue.space == self.catalogue.space:
            rows = old.catalogue.rows_missing_from(self.catalogue)
            vectors = old.catalogue.vectors(rows, len(rows))
            departed = (
                (old.catalogue.article(row).id, self.catalogue.space, vectors.take([i]).pack())
                for i, row in enumerate(rows.tolist())
            )
            db.executemany("REPLACE INTO departed VALUES (?, ?, ?)", departed)
        db.executemany("DELETE FROM files WHERE name = ?", [[n] for n in stored - self.files])
        db.execute("UPDATE device SET manifest = ?, model = ?", self.names)

    def keep_needed_vectors(self, db: sqlite3.Connection, history: History) -> None:
        """Of the articles that have left, keep only those that the history still reads."""
        device = DeviceRecord.read(db)
        if (device.manifest, device.model) != self.names:  # another process has moved on
            return
        held = self.kept(db)
        needed = set(history.clicks(self.model.shape.history))
        for example in self.examples(history, held):
            needed.update(example.history, example.candidates)
        db.execute("DELETE FROM departed")
        db.execute("DELETE FROM kept")
        for article, impression in history.last_impressions(needed & held.keys()).items():
            row = (article, self.catalogue.space, held[article], impression)
            db.execute("INSERT INTO kept VALUES (?, ?, ?, ?)", row)


def has_departed(db: sqlite3.Connection) -> bool:
    """Whether any vectors are waiting for `Edition.keep_needed_vectors`."""
    return bool(db.execute("SELECT 1 FROM departed").fetchone())


def own_manifest(
    store: Database, connection: Connection, model: bytes, old: PublishedModel | None
) -> bytes:
    """A device that recalls lists its own catalogue: what it has, if that still fits the model."""
    _fetch_missing(store, connection, [model])
    if not (name := parse(pb.Model, _read(store, model)).interests):
        raise RefusalError("the policy asks for recall, and the server does not offer recall")
    _fetch_missing(store, connection, [name])
    interests = parse(pb.Interests, _read(store, name))
    if old and old.catalogue.space == interests.space:
        return old.names[0]
    return store_manifest(store, interests, None)


def store_manifest(store: Database, interests: pb.Interests, answer: pb.Recalled | None) -> bytes:
    manifest, files = pb.Manifest(dim=interests.dim, space=interests.space), []
    if answer is not None:
        manifest.entries.add(name=file_name(answer.bundle), articles=answer.articles)
        files.append(answer.bundle)
    files.append(manifest.SerializeToString())
    with store.writing() as db:
        db.executemany("REPLACE INTO files VALUES (?, ?)", [(file_name(f), f) for f in files])
    return file_name(files[-1])


def _contents(
    store: Database, names: tuple[bytes, bytes]
) -> tuple[pb.Manifest, pb.Model, list[bytes]]:
    manifest = parse(pb.Manifest, _read(store, names[0]))
    model = parse(pb.Model, _read(store, names[1]))
    check_size(manifest)
    bundles = [entry.name for entry in manifest.entries]
    return (
        manifest,
        model,
        [*names, model.score_graph, model.update_graph, *bundles, *filter(None, [model.interests])],
    )


def _fetch_missing(store: Database, connection: Connection, names: Iterable[bytes]) -> None:
    missing = [name for name in dict.fromkeys(names) if _stored(store, name) is None]
    for start in range(0, len(missing), FILES_A_CALL):
        files = connection.fetch(missing[start : start + FILES_A_CALL])
        with store.writing() as db:
            db.executemany("REPLACE INTO files VALUES (?, ?)", files.items())


def _names(db: sqlite3.Connection) -> set[bytes]:
    return {name for [name] in db.execute("SELECT name FROM files")}


def _stored(store: Database, name: bytes) -> bytes | None:
    with store.reading() as db:
        row = db.execute("SELECT content FROM files WHERE name = ?", (name,)).fetchone()
    return row[0] if row and file_name(row[0]) == name else None


def _read(store: Database, name: bytes) -> bytes:
    if (content := _stored(store, name)) is None:
        raise MissingFileError(f"{store.path} lacks a file of its catalogue; sync again")
    return content


def _shared(kind: type[Loaded], name: Hashable, load: Callable[[], Loaded]) -> Loaded:
    found: Loaded | None = _loaded.get((kind, name))
    if found is None:
        with _loading:
            found = _loaded[kind, name] = _loaded.get((kind, name)) or load()
    return found
