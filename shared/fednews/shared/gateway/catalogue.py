"""The published catalogue, in memory. A new one shares unchanged files with the last."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import MAX_DIM, MAX_LIVE_ARTICLES, Article, Bundle, id_hashes

UNKNOWN = -1  # the row of an article that the catalogue does not list


class KeptArticle(NamedTuple):
    """What a device keeps of an article that has left the catalogue."""

    vector: bytes  # packed
    published: int  # 0 if it is not known


Kept = Mapping[str, KeptArticle]  # by id


def check_size(manifest: pb.Manifest) -> None:
    """Refuse a manifest that lists more than a device should hold.

    A file is cut again when half of it is retired, so twice the live articles may be listed.
    """
    count = sum(entry.articles for entry in manifest.entries)
    if max(count, len(manifest.entries)) > 2 * MAX_LIVE_ARTICLES or not 0 < manifest.dim <= MAX_DIM:
        raise RefusalError(
            f"the catalogue is too large: {count:,} vectors of {manifest.dim} values"
        )


class Catalogue:
    """The articles of one manifest, found by id or by row.

    An article's row is its place in the manifest's files, taken in order. Each file keeps its own
    table of vectors, so that the next catalogue can share it.
    """

    def __init__(self, manifest: pb.Manifest, bundles: Sequence[Bundle]) -> None:
        self.space = manifest.space
        self.dim = manifest.dim
        self._bundles = bundles
        self._starts = np.cumsum([0, *(entry.articles for entry in manifest.entries)])

        count = self._starts[-1]
        self.live = np.zeros(count + 1, bool)  # in these four, the last is for UNKNOWN
        self.published = np.zeros(count + 1, np.int64)
        self.headlines = np.zeros(count + 1, np.int64)  # see `headline_key`
        self.categories = np.zeros(count + 1, np.int64)  # see `category_key`
        hashes = np.zeros(count, np.int64)
        for entry, bundle, start in zip(manifest.entries, bundles, self._starts, strict=False):
            rows = slice(start, start + entry.articles)
            self.live[rows] = Bundle.live(entry)
            self.published[rows] = bundle.published
            self.headlines[rows] = bundle.headlines
            self.categories[rows] = bundle.categories
            hashes[rows] = bundle.hashes

        # An index by id. Its extra last entry is where a search for too small a hash lands.
        by_hash = hashes.argsort(kind="stable")
        self._hashes = np.append(hashes[by_hash], 0)
        self._rows = np.append(by_hash, UNKNOWN)

        newest_first = self.published[:-1].argsort(kind="stable")[::-1]
        self.newest = newest_first[self.live[newest_first]]  # rows, of live articles only

    def find(self, articles: Sequence[str]) -> NDArray[np.int64]:
        """Return each article's row, or UNKNOWN. Of a corrected article, it is the latest row."""
        hashes = id_hashes(articles)
        places = self._hashes[:-1].searchsorted(hashes, side="right") - 1
        return np.where(self._hashes[places] == hashes, self._rows[places], UNKNOWN)

    def known(self, articles: Sequence[str], kept: Kept) -> list[str]:
        """Return those of the articles that have a vector, here or in `kept`."""
        rows = self.find(articles).tolist()
        return [id_ for id_, row in zip(articles, rows, strict=True) if row >= 0 or id_ in kept]

    def rows_missing_from(self, other: "Catalogue") -> NDArray[np.int64]:
        """Return the rows of the articles that `other` does not list, in ascending order."""
        return np.sort(self._rows[:-1][~np.isin(self._hashes[:-1], other._hashes[:-1])])

    def article(self, row: int) -> Article:
        """Return the article in this row."""
        file = int(self._starts.searchsorted(row, side="right")) - 1
        return self._bundles[file].article(row - self._starts[file])

    def titles(self, articles: Sequence[str]) -> dict[str, str]:
        """Return the titles of those of the articles that are listed, by id."""
        found = zip(articles, self.find(articles).tolist(), strict=True)
        return {id_: self.article(row).title for id_, row in found if row != UNKNOWN}

    def vectors(self, rows: NDArray[np.int64], slots: int) -> ArticleVectors:
        """Return a table of `slots` rows that starts with these. Spare and UNKNOWN are empty."""
        vectors = ArticleVectors.empty(slots, self.dim)
        files = self._starts.searchsorted(rows, side="right") - 1
        for file in set(files.tolist()) - {UNKNOWN}:
            places = np.flatnonzero(files == file)
            rows_in_file = rows[places] - self._starts[file]
            vectors.put(places, self._bundles[file].vectors.take(rows_in_file))
        return vectors

    def content(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the content of these rows: [rows, dim]."""
        return self.vectors(rows, len(rows)).content()

    def similarity(self, content: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each row's product with one article's content."""
        products = [np.zeros(0, np.float32)]  # a manifest may list no file
        for bundle in self._bundles:
            vectors = bundle.vectors
            products.append(np.einsum("ad,d->a", vectors.codes, content) * vectors.steps)
        return np.concatenate(products)

    def publication_times(self, articles: Sequence[str], kept: Kept) -> NDArray[np.int64]:
        """Return when each article was published, or 0 if that is not known."""
        rows = self.find(articles)
        published = self.published[rows]
        for place in np.flatnonzero(rows == UNKNOWN).tolist():
            if articles[place] in kept:
                published[place] = kept[articles[place]].published
        return published

    def gather(self, articles: Sequence[str], slots: int, kept: Kept) -> ArticleVectors:
        """Return a table of `slots` rows that starts with the vectors of these ids."""
        rows = self.find(articles)
        vectors = self.vectors(rows, slots)
        for slot in np.flatnonzero(rows == UNKNOWN).tolist():
            if articles[slot] in kept:
                packed = kept[articles[slot]].vector
                vectors.put([slot], ArticleVectors.unpack(packed, count=1, dim=self.dim))
        return vectors
