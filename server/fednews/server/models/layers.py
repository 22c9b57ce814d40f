"""What the published models are built from.

Each takes a sequence, [..., items, width], and a mask of the items that are present. Padding never
changes a result. All weights are in linear layers, so that readers can share a batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fednews.server.recommending.article_table import News

# The logit of padding, which a softmax gives no weight. It is finite, even in half precision.
ABSENT_LOGIT = -10_000.0


def glorot(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer that starts as in Keras, where these models were tuned."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def attend(logits: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """Return a softmax-weighted mean of the values for each query: [..., queries, width].

    `logits` is [..., queries, items]. The mean is zero if no item is present.
    """
    mask = present[..., None, :]
    weights = logits.masked_fill(~mask, ABSENT_LOGIT).softmax(-1) * mask
    return weights.to(values.dtype) @ values


def dot_scores(reader: Tensor, candidates: News) -> Tensor:
    """Score candidates by their product with the reader's vector, [readers, impressions, dim]."""
    return (candidates.content() * reader[..., None, :]).sum(-1)


class Pooling(nn.Module):
    """Additive attention, which turns a sequence into one vector.

    With `personal`, the size of a reader's own vector, its query is made from that vector.
    """

    def __init__(self, width: int, personal: int = 0, hidden: int = 200) -> None:
        super().__init__()
        self.keys = glorot(width, hidden)
        # A new reader's vector is zero, and with no bias the ReLU would never pass a gradient.
        self.query = nn.Linear(personal, hidden) if personal else glorot(hidden, 1)

    def forward(
        self, items: Tensor, present: Tensor | None = None, personal: Tensor | None = None
    ) -> Tensor:
        """Return a weighted mean of the items that are present: [..., width]."""
        keys = self.keys(items).tanh()
        if personal is None:
            logits = self.query(keys).mT
        else:
            logits = self.query(personal).relu()[..., None, :] @ keys.mT
        if present is None:
            present = torch.ones_like(logits[..., 0, :], dtype=torch.bool)
        return attend(logits, items, present)[..., 0, :]


class SelfAttention(nn.Module):
    """Multi-head self-attention, with no output projection."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.project = glorot(width, 3 * heads * head_width)
        self._heads = heads
        self._head_width = head_width
        if width == heads * head_width:
            # A reader then starts near the mean of their clicks, which a small log cannot teach.
            nn.init.eye_(self.project.weight[-width:])

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        """Return each item in the context of the others: [..., items, heads × head_width]."""
        parts = self.project(items).unflatten(-1, (3, self._heads, self._head_width))
        queries, keys, values = parts.movedim(-4, -2).unbind(-4)  # [..., heads, items, width]
        logits = queries @ keys.mT * self._head_width**-0.5
        logits = logits + torch.where(present, 0.0, ABSENT_LOGIT)[..., None, None, :]
        mixed: Tensor = logits.softmax(-1).to(values.dtype) @ values
        return mixed.movedim(-3, -2).flatten(-2)


class Convolution(nn.Module):
    """A window over neighbouring items, then a ReLU."""

    def __init__(self, width: int, filters: int, window: int = 3) -> None:
        super().__init__()
        self.filters = glorot(window * width, filters)
        self._window = window

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        """Return the features of the window around each item: [..., items, filters]."""
        window = self._window
        count = items.shape[-2]
        padded = pad(items * present[..., None], (0, 0, (window - 1) // 2, window // 2))
        windows = torch.cat([padded[..., i : i + count, :] for i in range(window)], -1)
        features: Tensor = self.filters(windows).relu()
        return features


class Recurrent(nn.Module):
    """A GRU, which returns its state after the last item that is present."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.from_item = glorot(width, 3 * size)
        self.from_state = glorot(size, 3 * size)
        nn.init.eye_(self.from_item.weight[-size:])  # as in SelfAttention

    def forward(self, items: Tensor, present: Tensor, start: Tensor | None = None) -> Tensor:
        """Return the last state, [..., size], having begun from `start` or from zeros."""
        size = self.from_state.in_features
        state = items.new_zeros(*items.shape[:-2], size) if start is None else start
        steps = zip(self.from_item(items).unbind(-2), present.unbind(-1), strict=True)
        for from_item, is_present in steps:
            from_state = self.from_state(state)
            item_gates, item_input = from_item.split([2 * size, size], -1)
            state_gates, state_input = from_state.split([2 * size, size], -1)
            reset, keep = (item_gates + state_gates).sigmoid().chunk(2, -1)
            updated = keep * state + (1 - keep) * (item_input + reset * state_input).tanh()
            state = torch.where(is_present[..., None], updated, state)
        return state


class PooledConvolution(nn.Module):
    """A convolution and then pooling: the text encoder of NAML, LSTUR and NPA."""

    def __init__(self, width: int, filters: int, personal: int = 0) -> None:
        super().__init__()
        self.convolution = Convolution(width, filters)
        self.pooling = Pooling(filters, personal)
        self.dropout = nn.Dropout()

    def forward(self, words: Tensor, present: Tensor, personal: Tensor | None = None) -> Tensor:
        """Return one vector for each text: [..., filters]."""
        features = self.convolution(self.dropout(words), present)
        pooled: Tensor = self.pooling(self.dropout(features), present, personal)
        return pooled


class PooledAttention(nn.Module):
    """Self-attention and then pooling: NRMS's encoder of both words and clicks."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads, head_width)
        self.pooling = Pooling(heads * head_width)
        self.dropout = nn.Dropout()

    def forward(self, items: Tensor, present: Tensor) -> Tensor:
        """Return one vector for each sequence: [..., heads × head_width]."""
        mixed = self.attention(self.dropout(items), present)
        pooled: Tensor = self.pooling(self.dropout(mixed), present)
        return pooled
