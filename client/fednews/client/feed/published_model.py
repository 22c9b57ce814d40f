"""A catalogue and a model that belong together: loading them, and moving on to the next."""

import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from fednews.client.federation.connection import Connection
from fednews.client.feed.history import Example, History
from fednews.client.feed.model import Model
from fednews.client.feed.onnx_graph import OnnxGraph
from fednews.client.store import DeviceRecord
from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.errors import RefusalError, StorageError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import Bundle
from fednews.shared.gateway.calls import file_name, parse
from fednews.shared.gateway.catalogue import Catalogue, Kept, KeptArticle, check_size
from fednews.shared.storage.database import Database

FILES_A_CALL = 8  # each call's files are stored at once, so a broken sync loses little
Loaded = TypeVar("Loaded")
# Files are public and named by their content, so readers in one process share what they hold.
_loaded: WeakValueDictionary[tuple[type, Hashable], Any] = WeakValueDictionary()
_loading = threading.RLock()


class MissingFileError(StorageError):
    """Another process has moved the store on, or a stored file is damaged."""


class _Contents(NamedTuple):
    """A stored manifest and model, with the names of all files that they need, theirs too."""

    manifest: pb.Manifest
    model: pb.Model
    files: list[bytes]


@dataclass(frozen=True)
class PublishedModel:
    """One version of what the server publishes, in a device's memory: a catalogue and a model."""

    names: tuple[bytes, bytes]  # of the manifest and the model
    files: frozenset[bytes]  # the names of all that it is made of
    catalogue: Catalogue
    model: Model
    interests: pb.Interests | None  # if the server offers recall

    @classmethod
    def load(cls, store: Database, names: tuple[bytes, bytes]) -> "PublishedModel":
        """Load the manifest and the model of these names, from files that the store has."""
        manifest_name, _ = names
        manifest, model, files = _contents(store, names)

        def load_bundle(entry: pb.Manifest.Entry) -> Bundle:
            details = _read(store, entry.details) if entry.details else b""
            return Bundle(_read(store, entry.name), entry.articles, manifest.dim, details)

        def load_catalogue() -> Catalogue:
            bundles = []
            for entry in manifest.entries:
                key = entry.name, entry.details, entry.articles, manifest.dim
                bundles.append(_shared(Bundle, key, partial(load_bundle, entry)))
            return Catalogue(manifest, bundles)

        def load_graph(name: bytes, keep_memory: bool) -> OnnxGraph:
            return _shared(OnnxGraph, name, lambda: OnnxGraph(_read(store, name), keep_memory))

        catalogue = _shared(Catalogue, manifest_name, load_catalogue)
        score = load_graph(model.score_graph, keep_memory=True)
        update = load_graph(model.update_graph, keep_memory=False)
        interests = None
        if model.interests:
            interests = parse(pb.Interests, _read(store, model.interests))
        return cls(
            names=names,
            files=frozenset(files),
            catalogue=catalogue,
            model=Model(model, score, update),
            interests=interests,
        )

    @classmethod
    def download(
        cls,
        store: Database,
        connection: Connection,
        names: tuple[bytes, bytes],
        old: "PublishedModel | None",
    ) -> "PublishedModel":
        """Fetch the files that the store lacks, and load them.

        What is asked for depends on which files the store has, never on clicks.
        """
        _fetch_missing(store, connection, names)
        needed = _contents(store, names).files
        with store.reading() as db:  # files that are in use have been checked
            checked = _stored_names(db) & old.files if old else set()
        _fetch_missing(store, connection, [name for name in needed if name not in checked])
        return cls.load(store, names)

    def kept(self, db: sqlite3.Connection) -> Kept:
        """Return what is held of the articles that have left the catalogue."""
        held = {}
        size = ArticleVectors.packed_size(count=1, dim=self.catalogue.dim)
        for table in ("kept", "departed"):
            rows = db.execute(
                f"SELECT article, vector, published FROM {table}"
                " WHERE space = ? AND length(vector) = ?",
                (self.catalogue.space, size),
            )
            for article, vector, published in rows:
                held[article] = KeptArticle(vector, published)
        return held

    def examples(self, history: History, kept: Kept) -> list[Example]:
        """Return the impressions to train on, with only the candidates that have a vector."""
        return history.examples(self.model.shape, lambda ids: self.catalogue.known(ids, kept))

    def adopt(self, db: sqlite3.Connection, old: "PublishedModel | None") -> None:
        """Make this the version that the store uses, and drop all other files. It reads no click.

        No device asks for an article by id, so the vectors of all that leave are set aside.
        """
        stored = _stored_names(db)
        if not self.files <= stored:
            raise MissingFileError("another process is syncing this store")
        if old and old.catalogue.space == self.catalogue.space:
            rows = old.catalogue.rows_missing_from(self.catalogue)
            vectors = old.catalogue.vectors(rows, len(rows))
            for i, row in enumerate(rows.tolist()):
                article = old.catalogue.article(row).id
                published = int(old.catalogue.published[row])
                departed = article, self.catalogue.space, vectors.take([i]).pack(), published
                db.execute("REPLACE INTO departed VALUES (?, ?, ?, ?)", departed)
        unused = [[name] for name in stored - self.files]
        db.executemany("DELETE FROM files WHERE name = ?", unused)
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
            vector, published = held[article]
            row = (article, self.catalogue.space, vector, impression, published)
            db.execute("INSERT INTO kept VALUES (?, ?, ?, ?, ?)", row)


def has_departed(db: sqlite3.Connection) -> bool:
    """Whether any vectors are waiting for `PublishedModel.keep_needed_vectors`."""
    return bool(db.execute("SELECT 1 FROM departed").fetchone())


def own_manifest(
    store: Database, connection: Connection, model: bytes, old: PublishedModel | None
) -> bytes:
    """Return the name of the manifest of a device that recalls, and so lists its own catalogue.

    That is the manifest it has, if the vectors still fit the model, and otherwise an empty one.
    """
    _fetch_missing(store, connection, [model])
    name = parse(pb.Model, _read(store, model)).interests
    if not name:
        raise RefusalError("the policy asks for recall, and the server does not offer recall")
    _fetch_missing(store, connection, [name])
    interests = parse(pb.Interests, _read(store, name))
    if old and old.catalogue.space == interests.space:
        old_manifest, _ = old.names
        return old_manifest
    return store_manifest(store, interests, answer=None)


def store_manifest(store: Database, interests: pb.Interests, answer: pb.Recalled | None) -> bytes:
    """Store a manifest that lists the recalled articles, or none, and return its name."""
    manifest = pb.Manifest(dim=interests.dim, space=interests.space)
    files = []
    if answer is not None:
        entry = manifest.entries.add(name=file_name(answer.bundle), articles=answer.articles)
        files.append(answer.bundle)
        if answer.details:
            entry.details = file_name(answer.details)
            files.append(answer.details)
    content = manifest.SerializeToString()
    files.append(content)
    with store.writing() as db:
        rows = [(file_name(file), file) for file in files]
        db.executemany("REPLACE INTO files VALUES (?, ?)", rows)
    return file_name(content)


def _contents(store: Database, names: tuple[bytes, bytes]) -> _Contents:
    manifest_name, model_name = names
    manifest = parse(pb.Manifest, _read(store, manifest_name))
    model = parse(pb.Model, _read(store, model_name))
    check_size(manifest)
    files = [manifest_name, model_name, model.score_graph, model.update_graph]
    files += [entry.name for entry in manifest.entries]
    files += [entry.details for entry in manifest.entries if entry.details]
    if model.interests:
        files.append(model.interests)
    return _Contents(manifest, model, files)


def _fetch_missing(store: Database, connection: Connection, names: Iterable[bytes]) -> None:
    missing = [name for name in dict.fromkeys(names) if _stored(store, name) is None]
    for start in range(0, len(missing), FILES_A_CALL):
        files = connection.fetch(missing[start : start + FILES_A_CALL])
        with store.writing() as db:
            db.executemany("REPLACE INTO files VALUES (?, ?)", files.items())


def _stored_names(db: sqlite3.Connection) -> set[bytes]:
    return {name for [name] in db.execute("SELECT name FROM files")}


def _stored(store: Database, name: bytes) -> bytes | None:
    """Return a file's content, or None if it is missing or damaged."""
    with store.reading() as db:
        row = db.execute("SELECT content FROM files WHERE name = ?", (name,)).fetchone()
    return row[0] if row and file_name(row[0]) == name else None


def _read(store: Database, name: bytes) -> bytes:
    if (content := _stored(store, name)) is None:
        raise MissingFileError(f"{store.path} lacks a file of its catalogue; sync again")
    return content


def _shared(kind: type[Loaded], name: Hashable, load: Callable[[], Loaded]) -> Loaded:
    """Return the object that this process already holds under the name, or else `load` it."""
    found: Loaded | None = _loaded.get((kind, name))
    if found is None:
        with _loading:
            found = _loaded.get((kind, name)) or load()  # another thread may have been first
            _loaded[kind, name] = found
    return found
