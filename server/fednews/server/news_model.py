"""The news model: a text encoder, a fixed compaction, and a trainable head.

The centring, the components and the basis are fitted to the catalogue's text, never to logs.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fednews.server.settings import Settings
from fednews.server.text_encoder import BATCH_TOKENS, States, TextEncoder
from fednews.shared.catalogue import Articles, Epoch, basis_rows, dequantise, quantise
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent

MAX_CATEGORIES = 64
# The size of a typical entry of the scaled basis, beside the user model's gradients.
ROW_SIZE = 0.4
# Columns that few articles share are scaled down, or noise would give those articles a large bias.
RIDGE = 0.03


@dataclass(frozen=True)
class Encoded:
    """A catalogue, after all of the news model that cannot change."""

    ids: list[str]
    states: States  # already compact, if no encoder layer is trained
    categories: Tensor

    def chunks(self) -> list[Tensor]:
        """Split the articles so that a pass over each part needs bounded memory."""
        lengths, order = self.states.lengths.sort(stable=True)
        limit = BATCH_TOKENS * (16 if lengths[-1] == 1 or lengths.is_cuda else 1)
        counts = (lengths.cumsum(0) // limit).unique_consecutive(return_counts=True)[1]
        return list(order.split(counts.tolist()))


class NewsModel(nn.Module):
    """Maps an article to its appeal and its content: [articles, 1 + dim].

    The head starts at zero, which leaves unit vectors centred on the catalogue's mean.
    """

    centre: Tensor
    components: Tensor
    by_category: Tensor
    by_content: Tensor

    def __init__(
        self, encoder: TextEncoder, categories: list[str], directions: int, fixed: dict[str, Tensor]
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.categories = categories
        for name in ("centre", "components", "by_category", "by_content"):
            self.register_buffer(name, fixed[name].contiguous())
        if directions > (most := 1 + self.components.shape[1]):
            raise InputError(f"directions is {directions}, but news vectors have {most} values")
        self.head = nn.Linear(self.by_content.shape[1], directions, bias=False)
        nn.init.zeros_(self.head.weight)
        self.upper = encoder.upper_layers() if encoder.trainable_layers else None
        self.to(encoder.hardware.device)

    @classmethod
    def fit(
        cls, encoder: TextEncoder, articles: Articles, settings: Settings, progress: Progress
    ) -> tuple["NewsModel", Encoded]:
        """Return an untrained model for this catalogue, and the catalogue encoded."""
        counts = Counter(articles.categories)
        categories = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES]
        encoded = _frozen_part(encoder, categories, articles, progress)
        pooled = encoded.states.rows
        if encoder.trainable_layers:
            upper, chunks = encoder.upper_layers(), encoded.chunks()
            with torch.no_grad():
                pooled = torch.cat([upper(encoded.states, chunk) for chunk in chunks])
            pooled = pooled[torch.cat(chunks).argsort()]
        centre = normalize(pooled).mean(0)
        components = _principal_axes(normalize(normalize(pooled) - centre))[1][:, : settings.dim]
        content = _compact(pooled, centre, components)
        held = torch.from_numpy(dequantise(*quantise(content.cpu().numpy()))).to(content)
        basis = _fit_basis(held, encoded.categories, len(categories), settings.components)
        fixed = {"centre": centre, "components": components, **basis}
        model = cls(encoder, categories, settings.directions, fixed)
        return model, model._finish(encoded)

    def encode(self, articles: Articles, progress: Progress = silent) -> Encoded:
        """Prepare any articles, whether or not they were there in training."""
        return self._finish(_frozen_part(self.encoder, self.categories, articles, progress))

    def forward(self, encoded: Encoded, articles: Tensor) -> Tensor:
        if self.upper is None:
            content = encoded.states.rows[articles]
        else:
            content = _compact(self.upper(encoded.states, articles), self.centre, self.components)
        rows = basis_rows(content, encoded.categories[articles], self.by_category, self.by_content)
        shift = self.head(rows)
        return pad(content, (1, 0)) + pad(shift, (0, 1 + content.shape[1] - shift.shape[1]))

    @torch.no_grad()
    def vectors(self, encoded: Encoded) -> Tensor:
        vectors = self.centre.new_empty(len(encoded.ids), 1 + self.components.shape[1])
        for chunk in encoded.chunks():
            vectors[chunk] = self(encoded, chunk)
        return vectors

    def epoch(self, encoded: Encoded) -> Epoch:
        """Return the present vectors, in the form that devices hold."""
        vectors = self.vectors(encoded).cpu().numpy()
        codes, steps = quantise(vectors[:, 1:])
        return Epoch(
            ids=encoded.ids,
            codes=codes,
            steps=steps,
            appeal=vectors[:, 0].astype(np.float16),
            categories=encoded.categories.int().cpu().numpy(),
            by_category=self.by_category.cpu().numpy(),
            by_content=self.by_content.cpu().numpy(),
            directions=self.head.out_features,
        )

    def _finish(self, encoded: Encoded) -> Encoded:
        if self.upper is not None:
            return encoded
        content = _compact(encoded.states.rows, self.centre, self.components)
        return replace(encoded, states=replace(encoded.states, rows=content))


def _frozen_part(
    encoder: TextEncoder, known: list[str], articles: Articles, progress: Progress
) -> Encoded:
    # Categories outside the basis get numbers of their own, so that they still match each other.
    numbers = {name: i for i, name in enumerate(dict.fromkeys(known + articles.categories))}
    categories = torch.tensor([numbers[name] for name in articles.categories])
    states = encoder.frozen(articles.titles, progress)
    return Encoded(articles.ids, states, categories.to(encoder.hardware.device))


def _compact(pooled: Tensor, centre: Tensor, components: Tensor) -> Tensor:
    return normalize((normalize(pooled) - centre) @ components)


def _principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean squares along the rows' principal axes, largest first, and the axes."""
    gram = torch.stack([part.double().T @ part.double() for part in rows.split(65_536)]).sum(0)
    squares, axes = torch.linalg.eigh(gram / len(rows))
    # An axis's sign is arbitrary; fix it so that machines agree.
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return squares.flip(0).float(), axes.flip(1).float()


def _fit_basis(content: Tensor, categories: Tensor, known: int, count: int) -> dict[str, Tensor]:
    """Return the map that turns categories and leading components into orthogonal columns."""
    gain = math.sqrt(content.shape[1]) / 4  # makes a component about as large as a category
    indicators = categories[:, None] == torch.arange(known, device=categories.device)
    squares, axes = _principal_axes(torch.cat([indicators, gain * content[:, :count]], 1))
    spanned = squares > 1e-9
    columns = ROW_SIZE * axes[:, spanned] / (squares[spanned] + RIDGE).sqrt()
    return {"by_category": pad(columns[:known], (0, 0, 0, 1)), "by_content": gain * columns[known:]}
