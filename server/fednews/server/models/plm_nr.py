"""PLM-NR (Wu et al., 2021) with NRMS's user encoder, which is Efficient-FedRec's model."""

from functools import partial

from torch import Tensor, nn

from fednews.server.models.architecture import Architecture
from fednews.server.models.layers import Pooling, glorot
from fednews.server.models.nrms import NrmsUserEncoder
from fednews.server.text.inputs import Sizes, Text

HEADS = 20
DIM = 400


class PlmNrNewsEncoder(nn.Module):
    """Pooling over what a pretrained language model makes of a title's tokens."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.pooling = Pooling(sizes.word)
        self.narrow = glorot(sizes.word, DIM)

    def forward(self, text: Text) -> Tensor:
        """Return each article's vector: [..., DIM]."""
        vectors: Tensor = self.narrow(self.pooling(*text.title))
        return vectors


MODEL = Architecture(
    news=PlmNrNewsEncoder,
    user=partial(NrmsUserEncoder, heads=HEADS),
    dim=DIM,
    reads=("encoder",),
    batched=True,
)
