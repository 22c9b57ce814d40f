"""Fitting the public basis to a catalogue's content."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fednews.shared.catalogue import BasisMap, basis_features

# The size of a typical entry of the scaled basis, beside the user model's gradients.
ROW_SIZE = 0.4
# Columns that few articles share are scaled down, or noise would give those articles a large bias.
RIDGE = 0.03
_K_MEANS_STEPS = 12
_ROWS_AT_ONCE = 16_384  # bounds the memory that double precision takes


def fit_basis(
    content: Tensor, categories: Tensor, known: int, components: int, topics: int
) -> BasisMap[Tensor]:
    """Return the map from categories, leading components and topics to orthogonal columns.

    `content` is [articles, dim]. The categories numbered below `known` each give a feature.
    """
    components = min(components, content.shape[1])
    centres = topic_centres(content, topics)
    # Brings the three kinds of feature to about the same size.
    category_gains = [1.0] * known
    component_gains = [math.sqrt(content.shape[1]) / 5] * components
    topic_gains = [2.0] * len(centres)
    gains = torch.tensor(category_gains + component_gains + topic_gains, device=content.device)
    indicators = categories[:, None] == torch.arange(known, device=content.device)
    features = torch.cat([indicators, *basis_features(content, components, centres)], 1)
    squares, axes = principal_axes(features * gains)
    spanned = squares > 1e-9
    columns = ROW_SIZE * gains[:, None] * axes[:, spanned] / (squares[spanned] + RIDGE).sqrt()
    by_category, by_component, by_topic = columns.split([known, components, len(centres)])
    by_category = torch.cat([by_category, torch.zeros_like(by_category[:1])])
    return BasisMap(by_category, by_component, by_topic, centres)


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean squares along the rows' principal axes, largest first, and the axes."""
    parts = rows.split(_ROWS_AT_ONCE)
    gram = torch.stack([part.double().T @ part.double() for part in parts]).sum(0)
    squares, axes = torch.linalg.eigh(gram / len(rows))
    # An axis's sign is arbitrary; fix it so that machines agree.
    axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return squares.flip(0).float(), axes.flip(1).float()


def topic_centres(content: Tensor, count: int) -> Tensor:
    """Return the centres of up to `count` clusters of the articles: [clusters, dim].

    This is spherical k-means. It starts from evenly spaced articles, so that the result repeats.
    """
    if not count:
        return content[:0]
    spacing = max(1, len(content) // count)
    centres = content[::spacing][:count]
    for _ in range(_K_MEANS_STEPS):
        nearest = (content @ centres.T).argmax(1)
        centres = normalize(centres.index_add(0, nearest, content))
    return centres
