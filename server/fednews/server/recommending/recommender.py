"""A news model with its user model, and the file that holds their weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fednews.server.config.presets import DEFAULT_MODELS, MODELS
from fednews.server.hardware import Hardware
from fednews.server.models.architecture import architecture
from fednews.server.recommending.news_model import Encoded, NewsModel, NewsSide
from fednews.server.recommending.tower import Tower
from fednews.server.recommending.weights_file import read_weights, write_weights
from fednews.server.text.encoder import TextEncoder
from fednews.server.text.given_vectors import Encoder, open_encoder
from fednews.server.text.reader import TextReader
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress

WEIGHTS = "weights.safetensors"


class ReaderVectors(NamedTuple):
    """The vectors that a model has learned for particular readers."""

    readers: list[str]
    vectors: Tensor  # [readers, size]


class Recommender(nn.Module):
    """A whole model: `news` gives articles their vectors, and `user` scores them for a reader.

    The first weights are public, and so follow from `seed` even in a run that has none.
    """

    def __init__(
        self,
        model: str,
        default: NewsModel,
        max_history: int,
        reader: TextReader | None = None,
        seed: int = 0,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.model = model
        self.max_history = max_history
        self.residual = residual
        self.architecture = architecture(model, residual)
        self.reader_vectors: ReaderVectors | None = None  # only if trained on pooled logs
        self._text_reader = reader
        self._seed = seed
        with seeded(seed, torch.device("cpu")):  # layers are made there, and then moved
            self.news: NewsSide = default
            if reader:
                self.news = Tower(default, self.architecture, reader, residual)
            self.user = self.architecture.user(self.news.dim)
        self.to(default.centre.device).eval()

    def begin(self, catalogue: Articles, progress: Progress) -> Encoded:
        """Encode the training catalogue, and let the model learn what it can from that alone."""
        encoded = self.news.encode(catalogue, progress)
        if isinstance(self.news, Tower):
            with seeded(self._seed, encoded.categories.device):
                self.news.pretrain(encoded)
        return encoded

    def restarted(self, saved: dict[str, Tensor]) -> "Recommender":
        """Return an untrained recommender, with the centring and basis of these weights."""
        own = self.news.default
        default = _default_news(own.encoder, own.categories, own.vector_step, saved)
        return Recommender(
            self.model, default, self.max_history, self._text_reader, self._seed, self.residual
        )

    def copy(self) -> "Recommender":
        """Return a recommender with weights of its own, and the same frozen parts."""
        twin = self.restarted(self.state_dict())
        twin.load_state_dict(self.state_dict())
        return twin

    def as_model(self, model: str) -> "Recommender":
        """Return one of the default models with all the weights that it shares with this one.

        Any others are as they start. The two share their news model.
        """
        assert {model, self.model} <= set(DEFAULT_MODELS)
        other = Recommender(model, self.news.default, self.max_history)
        other.user.load_state_dict(self.user.state_dict(), strict=False)
        return other

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        """Write the weights. `provenance` says what they were trained on, and how privately."""
        tensors = self.state_dict()
        default = self.news.default
        encoder = default.encoder
        description = {
            "model": self.model,
            "residual": self.residual,
            "max_history": self.max_history,
            "encoder": encoder.name,
            "encoder_fingerprint": encoder.fingerprint,
            "encoder_as_declared": encoder.as_declared,
            "encoder_layers": encoder.trainable_layers,
            "precision": encoder.hardware.precision,
            "categories": default.categories,
            "vector_step": default.vector_step,
            "text": self._text_reader.description() if self._text_reader else None,
            "provenance": provenance,
        }
        if self.reader_vectors:
            description["readers"] = self.reader_vectors.readers
            tensors["reader_vectors"] = self.reader_vectors.vectors
        write_weights(path, description, tensors)

    @staticmethod
    def read(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return the description and the tensors of a run's weights, without building a model."""
        path = folder / WEIGHTS
        if not path.is_file():
            raise InputError(f"{folder} is not a run: {path} is missing")
        return read_weights(path)

    @classmethod
    def load(
        cls, folder: Path, device: str, encoder: str | None = None, model: str | None = None
    ) -> "Recommender":
        """Read a run's weights. `encoder` names the same encoder, if it has moved since.

        A file never chooses code to run, so a model of the user's own must be named as `model`.
        """
        description, weights = cls.read(folder)
        if description["model"] in MODELS:
            model = description["model"]
        elif not model:
            raise InputError(
                f"{folder} was trained with the model {description['model']}; "
                "if you trust that code, give it as the model"
            )
        text_encoder = _trained_encoder(folder, description, device, encoder)
        step = description["vector_step"]
        default = _default_news(text_encoder, description["categories"], step, weights)
        assert model
        reader = None
        text = description["text"]
        if text and isinstance(text_encoder, TextEncoder):
            reader = TextReader.described(text_encoder, architecture(model).reads, text)
        residual = description.get("residual", False)  # release 0.3.0 had none
        recommender = cls(model, default, description["max_history"], reader, residual=residual)
        if "readers" in description:
            vectors = weights.pop("reader_vectors")
            recommender.reader_vectors = ReaderVectors(description["readers"], vectors)
        try:
            recommender.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"the weights in {folder} do not fit the model {model}") from error
        return recommender


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a block on the CPU and `device`, and then restore the caller's generators.

    Only a CUDA device's generator is touched, because even reading one starts CUDA.
    """
    is_cuda = device.type == "cuda"
    with torch.random.fork_rng([device] if is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            torch.cuda.manual_seed(seed)
        yield


def _trained_encoder(
    folder: Path, description: dict[str, Any], device: str, moved_to: str | None
) -> Encoder:
    """Open the encoder that the run in `folder` was trained with, and check its files."""
    name = moved_to or description["encoder"]
    # A run in fp32 is scored in fp32 everywhere, so that its figures repeat.
    precision = "fp32" if description["precision"] == "fp32" else "auto"
    hardware = Hardware.choose(device, precision)
    # Weights of format 1 were trained on the mean of the tokens, whatever the encoder declared.
    as_declared = description["format"] > 1 and description["encoder_as_declared"]
    encoder = open_encoder(name, description["encoder_layers"], hardware, as_declared)
    if encoder.fingerprint != description["encoder_fingerprint"]:
        raise InputError(
            f"the files of {name} are not those that {folder} was trained with; "
            "give a folder that holds the original as the encoder"
        )
    return encoder


def _default_news(
    encoder: Encoder, categories: list[str], vector_step: float, saved: dict[str, Tensor]
) -> NewsModel:
    """Return an untrained default news model, with the fixed tensors of any saved model."""
    fixed = {name.removeprefix("news.").removeprefix("floor."): t for name, t in saved.items()}
    return NewsModel(
        encoder=encoder,
        categories=categories,
        directions=len(fixed["head.weight"]),
        vector_step=vector_step,
        fixed=fixed,
    )
