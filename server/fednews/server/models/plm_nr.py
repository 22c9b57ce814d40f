"""PLM-NR (Wu et al., 2021) with NRMS's user encoder, which is Efficient-FedRec's model."""

from functools import partial

from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import Pooling, glorot
from fednews.server.models.nrms import UserEncoder
from fednews.server.text.inputs import Sizes, Text

HEADS, DIM = 20, 400


class NewsEncoder(nn.Module):
    """The title's "words" are what the pretrained encoder makes of its tokens."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.pooling, self.narrow = Pooling(sizes.word), glorot(sizes.word, DIM)

    def forward(self, text: Text) -> Tensor:
        vectors: Tensor = self.narrow(self.pooling(*text.title))
        return vectors


MODEL = Architecture(
    NewsEncoder, partial(UserEncoder, heads=HEADS), DIM, reads=("encoder",), batched=True
)
