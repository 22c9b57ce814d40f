"""A published news encoder, in the place of the default news model."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fednews.server.models.architecture import Architecture
from fednews.server.recommending.news_model import Encoded, NewsModel, NewsSide
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.inputs import Text
from fednews.server.text.reader import EncodedText, TextReader
from fednews.shared.catalogue import Articles, Epoch
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent

PRETRAINING_STEPS = 200
# A long list of articles is sorted by length and encoded this many at a time, to pad less.
GROUP = 256


class Tower(NewsSide):
    """The news side of a model that has its own news encoder, such as NRMS.

    `floor`, the default model left untrained, supplies the basis. Only in a `residual` do articles
    have an appeal, which is learnt as the default model's is.
    """

    def __init__(
        self, floor: NewsModel, architecture: Architecture, reader: TextReader, residual: bool
    ) -> None:
        super().__init__()
        assert architecture.news
        self.floor = floor.requires_grad_(False)
        self.reader = reader
        self.dim = architecture.dim
        self.directions = 1 + architecture.dim
        self.vector_step = 0.0  # each article takes the finest step that a byte allows
        self.sizes = reader.sizes(floor)
        self.own = architecture.news(self.sizes)
        self.upper = reader.encoder.upper_layers() if reader.encoder_layers else None
        self.appeal = None
        if residual:
            self.appeal = nn.Linear(floor.head.in_features, 1, bias=False)
            nn.init.zeros_(self.appeal.weight)

    @property
    def default(self) -> NewsModel:
        """The untrained default model."""
        return self.floor

    @property
    def text_encoder(self) -> TextEncoder:
        """The pretrained encoder, giving a row for each token."""
        return self.reader.encoder

    def encode(self, articles: Articles, progress: Progress = silent) -> EncodedText:
        """Turn these articles' text into the news encoder's inputs."""
        floor = self.floor.encode(articles, progress)
        return self.reader.read(articles, floor, self.sizes, progress)

    def pretrain(self, encoded: Encoded) -> None:
        """If the encoder has a loss of its own, descend that on the catalogue, which is public."""
        assert isinstance(encoded, EncodedText)
        if loss := getattr(self.own, "pretraining_loss", None):
            optimiser = torch.optim.Adam(self.own.parameters(), lr=1e-3)
            for articles in torch.randint(len(encoded.ids), (PRETRAINING_STEPS, GROUP)):
                loss(Text(encoded.table, articles.to(encoded.categories.device))).backward()
                optimiser.step()
                optimiser.zero_grad()

    def forward(
        self,
        encoded: Encoded,
        articles: Tensor,
        width: int | None = None,
        personal: Tensor | None = None,
    ) -> Tensor:
        """Return these articles' vectors, or only their first `width` values."""
        assert isinstance(encoded, EncodedText)
        if articles.dim() == 1 and len(articles) > GROUP:
            order = encoded.states.lengths[articles].argsort(stable=True)
            parts = [self(encoded, articles[group], width) for group in order.split(GROUP)]
            return torch.cat(parts)[order.argsort()]
        table = encoded.table
        if self.upper is not None:
            table = replace(table, title=partial(self.upper.tokens, encoded.states))
        content = self.own(Text(table, articles, personal)).float()
        if content.shape != (*articles.shape, self.dim):
            raise InputError(
                f"the news encoder gave {list(content.shape)} for articles {list(articles.shape)} "
                f"and dim {self.dim}"
            )
        if self.appeal is None:
            return pad(content, (1, 0))[..., :width]
        assert encoded.basis_rows is not None
        appeal = self.appeal(encoded.basis_rows[articles]).float()
        return torch.cat([appeal, content], -1)[..., :width]

    def floor_content(self, encoded: Encoded, articles: Tensor) -> Tensor | None:
        """Return these articles' content in the default model, if this one is a residual."""
        assert isinstance(encoded, EncodedText)
        return None if self.appeal is None else encoded.floor.states.rows[articles]

    def epoch(self, encoded: Encoded) -> Epoch:
        """Return the present vectors as devices hold them, with the floor's rows of the basis."""
        assert isinstance(encoded, EncodedText)
        assert encoded.basis_rows is not None
        rows = encoded.basis_rows.cpu().numpy().astype(np.float16)
        floor = None if self.appeal is None else self.floor.epoch(encoded.floor).vectors
        return replace(super().epoch(encoded), basis_rows=rows, floor=floor)
