"""A bundle is one file of the catalogue: some articles' headlines and vectors.

Their summaries, pictures and extra fields are in a second file, which ranking does not need.
"""

import hashlib
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.article import Article as Article
from fednews.shared.gateway.article import ArticleWithVector as ArticleWithVector
from fednews.shared.gateway.article import extra_as_json, extra_from_json, is_web_address
from fednews.shared.gateway.calls import MAX_FILE_BYTES, parse
from fednews.shared.gateway.ranking import plain_headline

MAX_LIVE_ARTICLES = 200_000
MAX_DIM = 2048
LAST_SECOND = 2**33  # in the 23rd century
_TEXT_FIELDS = 7  # an article's id, title, category, URL, summary, image and extra fields


class Bundle:
    """One file of the catalogue, decoded and held in memory.

    Text stays packed, because 50,000 articles would take 15 MB as Python strings.
    """

    def __init__(self, content: bytes, count: int, dim: int, details: bytes = b"") -> None:
        headlines, vectors = decode_bundle(content, count, dim)
        # A copy, to have the layout and the types that the graphs take.
        self.vectors = ArticleVectors.empty(count, dim)
        self.vectors.put(slice(None), vectors)
        self.hashes = id_hashes(headlines.ids)
        self.published = np.array(headlines.published, np.int64).clip(0, LAST_SECOND)
        self.headlines = np.fromiter(map(headline_key, headlines.ids, headlines.titles), np.int64)
        keys = {category: category_key(category) for category in set(headlines.categories)}
        self.categories = np.fromiter(map(keys.get, headlines.categories), np.int64)
        columns: list[Sequence[str]] = [
            headlines.ids,
            headlines.titles,
            headlines.categories,
            headlines.urls,
        ]
        columns += _detail_columns(details, count)
        fields = [text.encode() for article in zip(*columns, strict=True) for text in article]
        self._text = b"".join(fields)
        self._offsets = np.cumsum([0, *map(len, fields)], dtype=np.int32)

    def article(self, row: int) -> Article:
        """Return the article in this row of the file."""
        first = _TEXT_FIELDS * row
        spans = pairwise(self._offsets[first : first + _TEXT_FIELDS + 1].tolist())
        texts = (self._text[start:stop].decode() for start, stop in spans)
        id_, title, category, url, summary, image, extra = texts
        return Article(
            id=id_,
            title=title,
            category=category,
            url=url,
            published=datetime.fromtimestamp(self.published[row], UTC),
            summary=summary,
            image=image if is_web_address(image) else "",
            extra=extra_from_json(extra),
        )

    @staticmethod
    def live(entry: pb.Manifest.Entry) -> NDArray[np.bool_]:
        """Return, for each article of a file, whether the manifest has not retired it."""
        retired = np.frombuffer(entry.retired or b"\0", np.uint8)
        return np.asarray(np.unpackbits(retired, count=entry.articles, bitorder="little") == 0)


def id_hashes(ids: Sequence[str]) -> NDArray[np.int64]:
    """Return a hash of each id, which is valid only within this process.

    It has 64 bits, so two ids in the largest catalogue collide about once in 200 million.
    """
    return np.fromiter(map(hash, ids), np.int64, len(ids))


def headline_key(id_: str, title: str) -> int:
    """Return a lasting hash that articles share if they have the same headline.

    One with no title has a key of its own.
    """
    return _lasting_hash(plain_headline(title) or f"\n{id_}")


def category_key(category: str) -> int:
    """Return a hash that is the same for each spelling of a category."""
    return _lasting_hash(plain_headline(category))


def encode_details(articles: Sequence[Article]) -> bytes:
    """Return the file with these articles' details, which is empty if none of them has any."""
    if not any(article.summary or article.image or article.extra for article in articles):
        return b""
    details = pb.Details(
        summaries=[article.summary for article in articles],
        images=[article.image for article in articles],
        extras=[extra_as_json(article.extra) for article in articles],
    )
    return zlib.compress(details.SerializeToString(), 9)


def encode_bundle(articles: Sequence[Article], vectors: ArticleVectors) -> bytes:
    """Return the compressed file that holds these articles and their vectors."""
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


def decode_bundle(data: bytes, count: int, dim: int) -> tuple[pb.Headlines, ArticleVectors]:
    """Return a file's headlines and vectors, or refuse it if it is not of this size."""
    bundle = parse(pb.Bundle, data)
    text = parse(pb.Headlines, _inflate(bundle.headlines))
    columns = text.ids, text.titles, text.categories, text.urls, text.published
    if any(len(column) != count for column in columns):
        raise RefusalError("a catalogue file does not have the articles that its manifest says")
    return text, ArticleVectors.unpack(_inflate(bundle.vectors), count, dim)


def _detail_columns(data: bytes, count: int) -> list[Sequence[str]]:
    """Return the summaries, images and extra fields in a file of details, which may be empty."""
    if not data:
        return [[""] * count] * 3
    details = parse(pb.Details, _inflate(data))
    columns: list[Sequence[str]] = [details.summaries, details.images, details.extras]
    if any(len(column) != count for column in columns):
        raise RefusalError("a file of details does not have the articles that its manifest says")
    return columns


def _lasting_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _inflate(data: bytes) -> bytes:
    """Decompress untrusted data, up to the largest size that a file may have."""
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
