"""The catalogue in a device's memory."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway.bundle import (
    LAST_SECOND,
    MAX_DIM,
    MAX_LIVE_ARTICLES,
    Article,
    Vectors,
    decode_bundle,
)


def listed_articles(manifest: pb.Manifest) -> int:
    """A file is cut again when half of it is retired, so twice the live articles may be listed."""
    count = sum(entry.articles for entry in manifest.entries)
    if max(count, len(manifest.entries)) > 2 * MAX_LIVE_ARTICLES or not 0 < manifest.dim <= MAX_DIM:
        raise RefusalError(
            f"the catalogue is too large: {count:,} vectors of {manifest.dim} values"
        )
    return count


class Catalogue:
    """Articles are numbered by their place in the manifest's files. The row -1 is empty."""

    def __init__(self, manifest: pb.Manifest, read: Callable[[bytes], bytes]) -> None:
        count = listed_articles(manifest)
        self.space, self.dim = manifest.space, manifest.dim
        self.vectors = Vectors.empty(count + 1, self.dim)
        self.rows: dict[str, int] = {}  # of an article that was corrected, the latest
        self.live = np.zeros(count + 1, bool)
        self._published = np.zeros(count, np.int64)
        self._starts: list[int] = []
        self._headlines: list[pb.Headlines] = []
        start = 0
        for entry in manifest.entries:
            headlines, vectors = decode_bundle(read(entry.name), entry.articles, self.dim)
            rows = slice(start, start + entry.articles)
            self.vectors.put(rows, vectors)
            self.rows.update(zip(headlines.ids, range(rows.start, rows.stop), strict=True))
            retired = np.frombuffer(entry.retired or b"\0", np.uint8)
            self.live[rows] = np.unpackbits(retired, count=entry.articles, bitorder="little") == 0
            self._published[rows] = np.clip(headlines.published, 0, LAST_SECOND)
            self._starts.append(start)
            self._headlines.append(headlines)
            start = rows.stop
        order = self._published.argsort(kind="stable")[::-1]
        self.newest = order[self.live[order]]

    def article(self, row: int) -> Article:
        file = bisect_right(self._starts, row) - 1
        text, i = self._headlines[file], row - self._starts[file]
        published = datetime.fromtimestamp(self._published[row], UTC)
        return Article(text.ids[i], text.titles[i], text.categories[i], text.urls[i], published)

    def gather(self, articles: Sequence[str], slots: int, kept: Mapping[str, bytes]) -> Vectors:
        """Return a row for each slot. Spare slots and unknown articles are empty."""
        rows = [self.rows.get(article, -1) for article in articles]
        vectors = self.vectors.take(rows + [-1] * (slots - len(rows)))
        for slot, article in enumerate(articles):
            if rows[slot] < 0 and article in kept:
                vectors.put([slot], Vectors.unpack(kept[article], 1, self.dim))
        return vectors
