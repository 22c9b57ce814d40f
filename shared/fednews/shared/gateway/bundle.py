"""A file of the catalogue: some articles' headlines and vectors."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.calls import MAX_FILE_BYTES, parse

MAX_LIVE_ARTICLES = 200_000
MAX_DIM = 2048
LAST_SECOND = 2**33  # in the 23rd century


@dataclass(frozen=True)
class Article:
    id: str
    title: str
    category: str = ""
    url: str = ""
    published: datetime | None = None


@dataclass(frozen=True)
class ArticleWithVector(Article):
    """An operator's article, with a vector of their own to use in place of an encoder's."""

    vector: bytes = field(default=b"", repr=False)  # float32


class Vectors(NamedTuple):
    """The graphs' inputs, with a row for each article. An empty row has the category -1."""

    codes: NDArray[np.int8]  # [..., dim]
    steps: NDArray[np.floating]
    appeal: NDArray[np.floating]
    categories: NDArray[np.int32]

    @classmethod
    def empty(cls, count: int, dim: int) -> "Vectors":
        steps, appeal = np.zeros((2, count), np.float32)
        return cls(np.zeros((count, dim), np.int8), steps, appeal, np.full(count, -1, np.int32))

    def take(self, rows: Any) -> "Vectors":
        return Vectors(*(array[rows] for array in self))

    def put(self, rows: Any, source: "Vectors") -> None:
        self.codes[rows], self.steps[rows], self.appeal[rows], self.categories[rows] = source

    def pack(self) -> bytes:
        """Column by column, so that values of like size are together and compress well."""
        floats = np.concatenate([self.steps, self.appeal]).astype("<f2")
        return self.codes.T.tobytes() + floats.tobytes() + self.categories.astype("<i4").tobytes()

    @classmethod
    def unpack(cls, data: bytes, count: int, dim: int) -> "Vectors":
        if len(data) != count * (dim + 8):
            raise RefusalError("a catalogue file does not have the vectors that its manifest says")
        codes = np.frombuffer(data, np.int8, count * dim).reshape(dim, count).T
        steps, appeal = np.frombuffer(data, "<f2", 2 * count, count * dim).reshape(2, count)
        return cls(codes, steps, appeal, np.frombuffer(data, "<i4", count, count * (dim + 4)))


class Bundle:
    """Text stays packed, because 50,000 articles would take 15 MB as Python strings."""

    def __init__(self, content: bytes, count: int, dim: int) -> None:
        headlines, vectors = decode_bundle(content, count, dim)
        self.vectors = Vectors.empty(count, dim)
        self.vectors.put(slice(None), vectors)
        self.hashes = id_hashes(headlines.ids)
        self.published = np.array(headlines.published, np.int64).clip(0, LAST_SECOND)
        columns = headlines.ids, headlines.titles, headlines.categories, headlines.urls
        fields = [text.encode() for article in zip(*columns, strict=True) for text in article]
        self._text = b"".join(fields)
        self._offsets = np.cumsum([0, *map(len, fields)], dtype=np.int32)

    def article(self, i: int) -> Article:
        spans = pairwise(self._offsets[4 * i : 4 * i + 5].tolist())
        id_, title, category, url = (self._text[start:stop].decode() for start, stop in spans)
        return Article(id_, title, category, url, datetime.fromtimestamp(self.published[i], UTC))

    @staticmethod
    def live(entry: pb.Manifest.Entry) -> NDArray[np.bool_]:
        retired = np.frombuffer(entry.retired or b"\0", np.uint8)
        return np.asarray(np.unpackbits(retired, count=entry.articles, bitorder="little") == 0)


def id_hashes(ids: Sequence[str]) -> NDArray[np.int64]:
    """Of 64 bits, so that two ids in the largest catalogue meet about once in 200 million."""
    return np.fromiter(map(hash, ids), np.int64, len(ids))


def encode_bundle(articles: Sequence[Article], vectors: Vectors) -> bytes:
    headlines = pb.Headlines(
        ids=[article.id for article in articles],
        titles=[article.title for article in articles],
        categories=[article.category for article in articles],
        urls=[article.url for article in articles],
        published=[int(each.published.timestamp()) if each.published else 0 for each in articles],
    )
    # Codes have no repeats to find, and short blocks let the code follow each column's spread.
    huffman = zlib.compressobj(memLevel=6, strategy=zlib.Z_HUFFMAN_ONLY)
    return pb.Bundle(
        headlines=zlib.compress(headlines.SerializeToString(), 9),
        vectors=huffman.compress(vectors.pack()) + huffman.flush(),
    ).SerializeToString()


def decode_bundle(data: bytes, count: int, dim: int) -> tuple[pb.Headlines, Vectors]:
    bundle = parse(pb.Bundle, data)
    text = parse(pb.Headlines, _inflate(bundle.headlines))
    columns = text.ids, text.titles, text.categories, text.urls, text.published
    if any(len(column) != count for column in columns):
        raise RefusalError("a catalogue file does not have the articles that its manifest says")
    return text, Vectors.unpack(_inflate(bundle.vectors), count, dim)


def _inflate(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    try:
        inflated = stream.decompress(data, MAX_FILE_BYTES)
    except zlib.error as error:
        raise RefusalError("a catalogue file cannot be unpacked") from error
    if not stream.eof:
        raise RefusalError(
            f"a catalogue file is cut off, or over {MAX_FILE_BYTES:,} bytes unpacked"
        )
    return inflated
