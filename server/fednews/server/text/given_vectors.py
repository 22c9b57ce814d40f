"""What takes a text encoder's place when a catalogue has its own vectors, or no content at all."""

from dataclasses import dataclass

import numpy as np
import torch

from fednews.server.config.model import NO_CONTENT, OWN_VECTORS
from fednews.server.hardware import Hardware
from fednews.server.text.encoder import States, TextEncoder
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress


@dataclass(frozen=True)
class GivenVectors:
    """An encoder with no weights: it hands on each article's own vector, or else a zero."""

    name: str
    hardware: Hardware
    trainable_layers: int = 0
    as_declared: bool = True

    @property
    def fingerprint(self) -> str:
        """The encoder's name, since it has no files to hash."""
        return self.name

    def states_of(self, articles: Articles, progress: Progress) -> States:
        """Return one row for each article."""
        vectors = np.zeros((len(articles), 1), np.float32)
        if self.name == OWN_VECTORS:
            if articles.vectors is None:
                raise InputError("this model reads articles' own vectors; give them as vectors")
            vectors = articles.vectors
        places = torch.arange(len(articles), device=self.hardware.device)
        rows = torch.as_tensor(vectors, device=self.hardware.device)
        return States(rows, starts=places, lengths=torch.ones_like(places))

    def require_readable(self, states: States) -> None:
        """Accept any catalogue, since no text is read."""


Encoder = TextEncoder | GivenVectors


def open_encoder(
    name: str, trainable_layers: int, hardware: Hardware, as_declared: bool = True
) -> Encoder:
    """Return the encoder of this name, downloading it if need be."""
    if name not in (OWN_VECTORS, NO_CONTENT):
        return TextEncoder(name, trainable_layers, hardware, as_declared)
    if trainable_layers:
        raise InputError(f"with {name} there is no encoder, and so no encoder_layers to train")
    return GivenVectors(name, hardware)
