"""The catalogue in a device's memory. A new one shares unchanged files with the last."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import (
    MAX_DIM,
    MAX_LIVE_ARTICLES,
    Article,
    Bundle,
    Vectors,
    id_hashes,
)

UNKNOWN = -1


def check_size(manifest: pb.Manifest) -> None:
    """A file is cut again when half of it is retired, so twice the live articles may be listed."""
    count = sum(entry.articles for entry in manifest.entries)
    if max(count, len(manifest.entries)) > 2 * MAX_LIVE_ARTICLES or not 0 < manifest.dim <= MAX_DIM:
        raise RefusalError(
            f"the catalogue is too large: {count:,} vectors of {manifest.dim} values"
        )


class Catalogue:
    """An article's row is its place in the manifest's files."""

    def __init__(self, manifest: pb.Manifest, bundles: Sequence[Bundle]) -> None:
        self.space, self.dim, self._bundles = manifest.space, manifest.dim, bundles
        self._starts = np.cumsum([0, *(entry.articles for entry in manifest.entries)])
        count = self._starts[-1]
        self.live = np.zeros(count + 1, bool)  # the last is for UNKNOWN
        hashes, published = np.zeros((2, count), np.int64)
        for entry, bundle, start in zip(manifest.entries, bundles, self._starts, strict=False):
            rows = slice(start, start + entry.articles)
            self.live[rows] = Bundle.live(entry)
            hashes[rows], published[rows] = bundle.hashes, bundle.published
        order = hashes.argsort(kind="stable")
        self._hashes, self._rows = np.append(hashes[order], 0), np.append(order, UNKNOWN)
        self.published = published
        order = published.argsort(kind="stable")[::-1]
        self.newest = order[self.live[order]]

    def find(self, articles: Sequence[str]) -> NDArray[np.int64]:
        """Return each one's row: of an article that was corrected, the latest."""
        hashes = id_hashes(articles)
        places = self._hashes[:-1].searchsorted(hashes, side="right") - 1
        return np.where(self._hashes[places] == hashes, self._rows[places], UNKNOWN)

    def known(self, articles: Sequence[str], kept: Mapping[str, bytes]) -> list[str]:
        rows = self.find(articles).tolist()
        return [id_ for id_, row in zip(articles, rows, strict=True) if row >= 0 or id_ in kept]

    def rows_missing_from(self, other: "Catalogue") -> NDArray[np.int64]:
        """Return the rows of the articles that `other` does not list, in ascending order."""
        return np.sort(self._rows[:-1][~np.isin(self._hashes[:-1], other._hashes[:-1])])

    def article(self, row: int) -> Article:
        file = int(self._starts.searchsorted(row, side="right")) - 1
        return self._bundles[file].article(row - self._starts[file])

    def vectors(self, rows: NDArray[np.int64], slots: int) -> Vectors:
        """Return a row for each slot. Spare slots and unknown articles are empty."""
        vectors = Vectors.empty(slots, self.dim)
        files = self._starts.searchsorted(rows, side="right") - 1
        for file in set(files.tolist()) - {UNKNOWN}:
            places = np.flatnonzero(files == file)
            vectors.put(places, self._bundles[file].vectors.take(rows[places] - self._starts[file]))
        return vectors

    def gather(self, articles: Sequence[str], slots: int, kept: Mapping[str, bytes]) -> Vectors:
        """As `vectors`, by id, and with those that were kept when they left the catalogue."""
        vectors = self.vectors(rows := self.find(articles), slots)
        for slot in np.flatnonzero(rows == UNKNOWN).tolist():
            if articles[slot] in kept:
                vectors.put([slot], Vectors.unpack(kept[articles[slot]], 1, self.dim))
        return vectors
