"""Answering devices that do not hold the catalogue. Queries are neither stored nor logged."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fednews.shared.catalogue import dequantise
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway import interests
from fednews.shared.gateway.bundle import Bundle, Vectors, encode_bundle


@dataclass(frozen=True)
class RecallIndex:
    """A query is a mix of the basis, so each article's products with the basis are all it needs."""

    basis: NDArray[np.float32]
    files: dict[bytes, tuple[Bundle, NDArray[np.float32]]]
    places: list[tuple[bytes, NDArray[np.int64]]]  # each file's live articles
    affinity: NDArray[np.float32]

    @classmethod
    def build(
        cls,
        manifest: pb.Manifest,
        basis: NDArray[np.float32],
        read: Callable[[bytes], bytes],
        last: "RecallIndex | None",
    ) -> "RecallIndex":
        known = last.files if last and np.array_equal(last.basis, basis) else {}
        files, places = {}, []
        for entry in manifest.entries:
            if not (found := known.get(entry.name)):
                bundle = Bundle(read(entry.name), entry.articles, manifest.dim)
                found = bundle, dequantise(*bundle.vectors[:2]) @ basis.T
            files[entry.name] = found
            places.append((entry.name, np.flatnonzero(Bundle.live(entry))))
        rows = [files[name][1][live] for name, live in places]
        return cls(
            basis, files, places, np.concatenate([np.zeros((0, len(basis)), np.float32), *rows])
        )

    def answer(self, query: bytes) -> pb.Recalled:
        if len(query) != 4 * interests.VECTORS * len(self.basis):
            raise RefusalError("the query has the wrong length")
        weights = np.frombuffer(query, "<i4").reshape(interests.VECTORS, -1)
        found = np.sort(interests.search(self.affinity, weights, interests.QUOTA))
        starts = np.cumsum([0, *(len(live) for _, live in self.places)])
        articles, vectors = [], Vectors.empty(len(found), self.basis.shape[1])
        for slot, file in enumerate(starts.searchsorted(found, side="right") - 1):
            name, live = self.places[file]
            bundle, row = self.files[name][0], live[found[slot] - starts[file]]
            articles.append(bundle.article(row))
            vectors.put(slot, bundle.vectors.take(row))
        return pb.Recalled(bundle=encode_bundle(articles, vectors), articles=len(articles))
