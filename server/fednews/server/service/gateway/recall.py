"""Answering devices that do not hold the catalogue. Queries are neither stored nor logged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fednews.shared.article_vectors import ArticleVectors
from fednews.shared.errors import RefusalError
from fednews.shared.gateway import gateway_pb2 as pb
from fednews.shared.gateway import interests
from fednews.shared.gateway.bundle import Bundle, encode_bundle, encode_details


class IndexedBundle(NamedTuple):
    """One file of the catalogue, with its articles' products with the basis."""

    bundle: Bundle
    affinity: NDArray[np.float32]  # [articles, basis]


@dataclass(frozen=True)
class RecallIndex:
    """The live articles, ready to be searched by a device's query.

    A query is a mix of the basis, so each article's products with the basis are all it needs.
    """

    basis: NDArray[np.float32]  # [basis, dim]
    files: dict[bytes, IndexedBundle]  # by name
    places: list[tuple[bytes, NDArray[np.int64]]]  # each file's name and its live rows
    affinity: NDArray[np.float32]  # [live articles, basis], in the order of `places`

    @classmethod
    def build(
        cls,
        manifest: pb.Manifest,
        bundles: Sequence[Bundle],
        basis: NDArray[np.float32],
        last: "RecallIndex | None",
    ) -> "RecallIndex":
        """Index a manifest's bundles, with new work only for those that `last` lacks."""
        known = last.files if last and np.array_equal(last.basis, basis) else {}
        files = {}
        places = []
        affinities = [np.zeros((0, len(basis)), np.float32)]  # a manifest may list no file
        for entry, bundle in zip(manifest.entries, bundles, strict=True):
            indexed = known.get(entry.name)
            if indexed is None or indexed.bundle is not bundle:
                indexed = IndexedBundle(bundle, bundle.vectors.content() @ basis.T)
            live = np.flatnonzero(Bundle.live(entry))
            files[entry.name] = indexed
            places.append((entry.name, live))
            affinities.append(indexed.affinity[live])
        return cls(basis, files, places, np.concatenate(affinities))

    def answer(self, query: bytes) -> pb.Recalled:
        """Return the articles that best match a query, as one bundle."""
        if len(query) != 4 * interests.VECTORS * len(self.basis):
            raise RefusalError("the query has the wrong length")
        weights = np.frombuffer(query, "<i4").reshape(interests.VECTORS, -1)
        found = np.sort(interests.search(self.affinity, weights, interests.QUOTA))
        starts = np.cumsum([0, *(len(live) for _, live in self.places)])
        articles = []
        vectors = ArticleVectors.empty(len(found), self.basis.shape[1])
        for slot, file in enumerate(starts.searchsorted(found, side="right") - 1):
            name, live = self.places[file]
            bundle = self.files[name].bundle
            row = live[found[slot] - starts[file]]
            articles.append(bundle.article(row))
            vectors.put(slot, bundle.vectors.take(row))
        return pb.Recalled(
            bundle=encode_bundle(articles, vectors),
            articles=len(articles),
            details=encode_details(articles),
        )
