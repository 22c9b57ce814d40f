"""What the published models are built from.

Each takes a sequence, [..., items, width], and a mask of the items that are present. Padding never
changes a result. All weights are in linear layers, so that readers can share a batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fednews.server.recommending.article_table import News


def glorot(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts as in Keras, where these models were tuned."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def attend(logits: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """Return a mean of `values` for each row of `logits`, [..., queries, items]; zero if none."""
    mask = present[..., None, :]
    return (logits.masked_fill(~mask, -1e4).softmax(-1) * mask).to(values.dtype) @ values


def dot_scores(reader: Tensor, candidates: News) -> Tensor:
    return (candidates.content() * reader[..., None, :]).sum(-1)


class Pooling(nn.Module):
    """Additive attention. With `personal`, its query is made from the reader's own vector."""

    def __init__(self, width: int, personal: int = 0, hidden: int = 200) -> None:
        super().__init__()
        self.keys = glorot(width, hidden)
        # A new reader's vector is zero, and with no bias the ReLU would never pass a gradient.
        self.query = nn.Linear(personal, hidden) if personal else glorot(hidden, 1)

    def forward(
        self, items: Tensor, present: Tensor | None = None, personal: Tensor | None = None
    ) -> Tensor:
        keys = self.keys(items).tanh()
        if personal is None:
            logits = self.query(keys).mT
        else:
            logits = self.query(personal).relu()[..., None, :] @ keys.mT
        if present is None:
            present = torch.ones_like(logits[..., 0, :], dtype=torch.bool)
        return attend(logits, items, present)[..., 0, :]


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.project = glorot(width, 3 * heads * head_width)
        self._shape = (3, heads, head_width)
        if width == heads * head_width:
            # A reader then starts near the mean of their clicks, which a small log cannot teach.
            nn.init.eye_(self.project.weight[-width:])

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        parts = self.project(items).unflatten(-1, self._shape)
        queries, keys, values = parts.movedim(-4, -2).unbind(-4)  # [..., heads, items, width]
        logits = queries @ keys.mT * self._shape[2] ** -0.5
        logits = logits + torch.where(present, 0.0, -1e4)[..., None, None, :]
        mixed: Tensor = logits.softmax(-1).to(values.dtype) @ values
        return mixed.movedim(-3, -2).flatten(-2)


class Convolution(nn.Module):
    """A window over neighbouring items, then a ReLU."""

    def __init__(self, width: int, filters: int, window: int = 3) -> None:
        super().__init__()
        self.filters, self._window = glorot(window * width, filters), window

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        window, count = self._window, items.shape[-2]
        padded = pad(items * present[..., None], (0, 0, (window - 1) // 2, window // 2))
        windows = torch.cat([padded[..., i : i + count, :] for i in range(window)], -1)
        features: Tensor = self.filters(windows).relu()
        return features


class Recurrent(nn.Module):
    """A GRU, which returns its state after the last item that is present."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.from_item, self.from_state = glorot(width, 3 * size), glorot(size, 3 * size)
        nn.init.eye_(self.from_item.weight[-size:])  # as in SelfAttention

    def forward(self, items: Tensor, present: Tensor, start: Tensor | None = None) -> Tensor:
        size = self.from_state.in_features
        state = items.new_zeros(*items.shape[:-2], size) if start is None else start
        for item, here in zip(self.from_item(items).unbind(-2), present.unbind(-1), strict=True):
            (gates, new), (held_gates, held) = (
                part.split([2 * size, size], -1) for part in (item, self.from_state(state))
            )
            reset, keep = (gates + held_gates).sigmoid().chunk(2, -1)
            moved = keep * state + (1 - keep) * (new + reset * held).tanh()
            state = torch.where(here[..., None], moved, state)
        return state


class PooledConvolution(nn.Module):
    """The text encoder of NAML, LSTUR and NPA."""

    def __init__(self, width: int, filters: int, personal: int = 0) -> None:
        super().__init__()
        self.convolution, self.pooling = Convolution(width, filters), Pooling(filters, personal)
        self.dropout = nn.Dropout()

    def forward(self, words: Tensor, present: Tensor, personal: Tensor | None = None) -> Tensor:
        features = self.dropout(self.convolution(self.dropout(words), present))
        pooled: Tensor = self.pooling(features, present, personal)
        return pooled


class PooledAttention(nn.Module):
    """Self-attention and then pooling: NRMS's encoder of both words and clicks."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads, head_width)
        self.pooling, self.dropout = Pooling(heads * head_width), nn.Dropout()

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        mixed = self.attention(self.dropout(items), present)
        pooled: Tensor = self.pooling(self.dropout(mixed), present)
        return pooled
