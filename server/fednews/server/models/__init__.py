"""The models, a file each, and the parts to build one's own from; see docs/models.md."""

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import (
    Convolution,
    Pooling,
    Recurrent,
    SelfAttention,
    dot_scores,
)
from fednews.server.recommending.article_table import News
from fednews.server.text.inputs import Sizes, Text

__all__ = [
    "Architecture",
    "Convolution",
    "News",
    "Pooling",
    "Recurrent",
    "SelfAttention",
    "Sizes",
    "Text",
    "dot_scores",
]
