"""The news model: a text encoder, a fixed compaction, and a trainable head.

The centring, the components and the basis are fitted to the catalogue's text, never to logs.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from fednews.server.config.settings import Settings
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.basis import fit_basis, principal_axes
from fednews.server.text.encoder import (
    BATCH_TOKENS,
    LARGE_BATCH_TOKENS,
    States,
    TextEncoder,
    UpperLayers,
)
from fednews.server.text.given_vectors import Encoder
from fednews.shared.article_vectors import ArticleVectors, dequantise, quantise
from fednews.shared.catalogue import Articles, BasisMap, Epoch
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent

MAX_CATEGORIES = 64


@dataclass(frozen=True)
class Encoded:
    """A catalogue, after the frozen part of the news model."""

    ids: list[str]
    states: States
    categories: Tensor
    # If no encoder layer is trained, `states` is the content, and these are the head's inputs.
    basis_rows: Tensor | None = None

    @cached_property
    def article_table(self) -> ArticleTable:
        """The vectors before the head moves them. It needs `basis_rows`."""
        return ArticleTable.of(pad(self.states.rows, (1, 0)), self.categories, self.basis_rows)

    def chunks(self, among: Tensor | None = None) -> list[Tensor]:
        """Split the articles, or places in `among`, so that each part needs bounded memory."""
        lengths = self.states.lengths if among is None else self.states.lengths[among]
        lengths, order = lengths.sort(stable=True)
        has_one_row_each = lengths[-1] == 1
        limit = LARGE_BATCH_TOKENS if has_one_row_each or lengths.is_cuda else BATCH_TOKENS
        _, counts = (lengths.cumsum(0) // limit).unique_consecutive(return_counts=True)
        return list(order.split(counts.tolist()))


class NewsSide(nn.Module):
    """The half of a recommender that maps articles to their appeal and content: [..., 1 + dim]."""

    dim: int
    directions: int  # the values that `private` trains
    vector_step: float  # the finest step of quantisation
    upper: UpperLayers | None  # the encoder's layers that are trained, if any

    @property
    def default(self) -> "NewsModel":
        """The default news model, which holds the encoder, the categories and the basis."""
        raise NotImplementedError

    def encode(self, articles: Articles, progress: Progress = silent) -> Encoded:
        """Run the frozen part of the model on these articles."""
        raise NotImplementedError

    @property
    def text_encoder(self) -> Encoder:
        """The pretrained encoder that this news side's `upper` layers are the top of."""
        return self.default.encoder

    def pretrained_layers(self) -> UpperLayers:
        """Return the `upper` layers as they were before training."""
        assert isinstance(self.text_encoder, TextEncoder)
        return self.text_encoder.upper_layers()

    def floor_content(self, encoded: Encoded, articles: Tensor) -> Tensor | None:
        """Return the content that the floor scores these articles by, if that is not their own."""
        return None

    @torch.no_grad()
    def vectors(
        self, encoded: Encoded, width: int | None = None, among: Tensor | None = None
    ) -> Tensor:
        """Return the vectors of all articles or of those `among`, cut to `width`."""
        device = encoded.categories.device
        articles = torch.arange(len(encoded.ids), device=device) if among is None else among
        vectors = torch.empty(len(articles), width or 1 + self.dim, device=device)
        for chunk in encoded.chunks(among):
            vectors[chunk] = self(encoded, articles[chunk], width)
        return vectors

    def epoch(self, encoded: Encoded) -> Epoch:
        """Return the present vectors, in the form that devices hold."""
        vectors = self.vectors(encoded).cpu().numpy()
        categories = encoded.categories.int().cpu().numpy()
        return Epoch(
            ids=encoded.ids,
            vectors=ArticleVectors.from_floats(vectors, categories, self.vector_step),
            basis=BasisMap(*(part.cpu().numpy() for part in self.default.basis)),
            directions=self.directions,
        )


class NewsModel(NewsSide):
    """The default news model: an encoder's vectors, centred, projected and moved by a head.

    The head starts at zero, which leaves unit vectors centred on the catalogue's mean. `fixed`
    has the tensors that are fitted once and never trained: the centre, components and basis.
    """

    centre: Tensor  # [encoder's width]
    components: Tensor  # [encoder's width, dim]

    def __init__(
        self,
        encoder: Encoder,
        categories: list[str],
        directions: int,
        vector_step: float,
        fixed: dict[str, Tensor],
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.categories = categories
        self.vector_step = vector_step
        for name in ("centre", "components", *BasisMap._fields):
            self.register_buffer(name, fixed[name].clone(memory_format=torch.contiguous_format))
        self.dim = self.components.shape[1]
        self.directions = directions
        most = 1 + self.dim
        if directions > most:
            raise InputError(f"directions is {directions}, but news vectors have {most} values")
        self.head = nn.Linear(self.basis.by_category.shape[1], directions, bias=False)
        nn.init.zeros_(self.head.weight)
        self.upper = _upper_layers(encoder)
        self.to(encoder.hardware.device)

    @classmethod
    def fit(
        cls, encoder: Encoder, articles: Articles, settings: Settings, progress: Progress
    ) -> tuple["NewsModel", Encoded]:
        """Return an untrained model for this catalogue, and the catalogue encoded."""
        counts = Counter(articles.categories)
        categories = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES]
        encoded = _frozen_part(encoder, categories, articles, progress)
        encoder.require_readable(encoded.states)
        pooled = _pooled(encoder, encoded)
        centre = normalize(pooled).mean(0)
        _, axes = principal_axes(normalize(normalize(pooled) - centre))
        components = axes[:, : settings.dim]
        basis = fit_basis(
            content=_rounded(_compact(pooled, centre, components), settings.vector_step),
            categories=encoded.categories,
            known=len(categories),
            components=settings.components,
            topics=settings.topics,
        )
        model = cls(
            encoder=encoder,
            categories=categories,
            directions=settings.directions,
            vector_step=settings.vector_step,
            fixed={"centre": centre, "components": components, **basis._asdict()},
        )
        return model, model._with_head_inputs(encoded)

    @property
    def default(self) -> "NewsModel":
        """This model itself."""
        return self

    def number_categories(self, articles: Articles) -> Tensor:
        """Return the number of each article's category: [articles]."""
        return _category_numbers(self.categories, articles).to(self.centre.device)

    @property
    def basis(self) -> BasisMap[Tensor]:
        """The map from an article's content and category to its row of the basis."""
        return BasisMap(*(self.get_buffer(name) for name in BasisMap._fields))

    def encode(
        self, articles: Articles, progress: Progress = silent, seen: Sequence[str] = ()
    ) -> Encoded:
        """Run the frozen part of the model on any articles.

        Categories that are new since training are numbered in the order of `seen`.
        """
        known = [*self.categories, *seen]
        return self._with_head_inputs(_frozen_part(self.encoder, known, articles, progress))

    def forward(
        self, encoded: Encoded, articles: Tensor, width: int | None = None, personal: None = None
    ) -> Tensor:
        """Return these articles' vectors, or only their first `width` values."""
        width = width or 1 + self.dim
        if self.upper is not None:
            content = _compact(self.upper(encoded.states, articles), self.centre, self.components)
            categories = encoded.categories[articles].flatten()
            rows = self.basis.rows(content.flatten(0, -2), categories).unflatten(0, articles.shape)
        else:
            assert encoded.basis_rows is not None
            content = encoded.states.rows[:, : width - 1][articles]
            rows = encoded.basis_rows[articles]
        shift = pad(self.head(rows), (0, width - self.head.out_features))
        return pad(content[..., : width - 1], (1, 0)) + shift

    def _with_head_inputs(self, encoded: Encoded) -> Encoded:
        """If no encoder layer is trained, work out the content and the basis rows once for all."""
        if self.upper is not None:
            return encoded
        width = encoded.states.rows.shape[1]
        if width != len(self.centre):
            raise InputError(
                f"the articles' vectors have {width} values, and the model's {len(self.centre)}"
            )
        content = _compact(encoded.states.rows, self.centre, self.components)
        # The head reads the rows that devices work out, so that their adapter can follow it.
        rows = self.basis.rows(_rounded(content, self.vector_step), encoded.categories)
        return replace(encoded, states=replace(encoded.states, rows=content), basis_rows=rows)


def _upper_layers(encoder: Encoder) -> UpperLayers | None:
    if isinstance(encoder, TextEncoder) and encoder.trainable_layers:
        return encoder.upper_layers()
    return None


def _pooled(encoder: Encoder, encoded: Encoded) -> Tensor:
    """Return the untrained encoder's vector for each article: [articles, encoder's width]."""
    upper = _upper_layers(encoder)
    if upper is None:
        return encoded.states.rows
    chunks = encoded.chunks()
    with torch.no_grad():
        pooled = torch.cat([upper(encoded.states, chunk) for chunk in chunks])
    return pooled[torch.cat(chunks).argsort()]


def _frozen_part(
    encoder: Encoder, known: list[str], articles: Articles, progress: Progress
) -> Encoded:
    categories = _category_numbers(known, articles).to(encoder.hardware.device)
    return Encoded(articles.ids, encoder.states_of(articles, progress), categories)


def _category_numbers(known: list[str], articles: Articles) -> Tensor:
    # Categories outside the basis get numbers of their own, so that they still match each other.
    numbers = {name: i for i, name in enumerate(dict.fromkeys(known + articles.categories))}
    return torch.tensor([numbers[name] for name in articles.categories])


def _rounded(content: Tensor, step: float) -> Tensor:
    """Return the content as devices will have it, after quantisation."""
    return torch.from_numpy(dequantise(*quantise(content.cpu().numpy(), step))).to(content)


def _compact(pooled: Tensor, centre: Tensor, components: Tensor) -> Tensor:
    """From an encoder's vectors to content: centre, project, and scale to length 1."""
    return normalize((normalize(pooled, dim=-1) - centre) @ components, dim=-1)
