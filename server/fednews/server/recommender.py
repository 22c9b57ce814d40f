"""A news model with its user model, and the file that holds their weights."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fednews.server.hardware import Hardware
from fednews.server.news_model import NewsModel
from fednews.server.text_encoder import TextEncoder
from fednews.server.user_model import USER_MODELS
from fednews.server.weights_file import read_weights, write_weights
from fednews.shared.errors import InputError

FORMAT = 1
WEIGHTS = "weights.safetensors"


class Recommender(nn.Module):
    def __init__(self, model: str, news: NewsModel, max_history: int) -> None:
        super().__init__()
        self.model = model
        self.max_history = max_history
        self.news = news
        self.user = USER_MODELS[model](news.components.shape[1]).to(news.centre.device)

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        """Write the weights. `provenance` says what they were trained on, and how privately."""
        encoder = self.news.encoder
        description = {
            "format": FORMAT,
            "model": self.model,
            "max_history": self.max_history,
            "encoder": encoder.name,
            "encoder_fingerprint": encoder.fingerprint,
            "encoder_layers": encoder.trainable_layers,
            "precision": encoder.hardware.precision,
            "categories": self.news.categories,
            "vector_step": self.news.vector_step,
            "provenance": provenance,
        }
        write_weights(path, description, self.state_dict())

    @staticmethod
    def read(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
        if not (path := folder / WEIGHTS).is_file():
            raise InputError(f"{folder} is not a run: {path} is missing")
        return read_weights(path, FORMAT)

    @classmethod
    def load(cls, folder: Path, device: str, encoder: str | None = None) -> "Recommender":
        """Read a run's weights. `encoder` names the same encoder, if it has moved since."""
        description, weights = cls.read(folder)
        name = encoder or description["encoder"]
        # A run in fp32 is scored in fp32 everywhere, so that its figures repeat.
        hardware = Hardware.choose(device, "fp32" if description["precision"] == "fp32" else "auto")
        text_encoder = TextEncoder(name, description["encoder_layers"], hardware)
        if text_encoder.fingerprint != description["encoder_fingerprint"]:
            raise InputError(
                f"the files of {name} are not those that {folder} was trained with; "
                "give a folder that holds the original as the encoder"
            )
        step = description.get("vector_step", 0.0)
        news = restart_news(text_encoder, description["categories"], step, weights)
        recommender = cls(description["model"], news, description["max_history"])
        recommender.load_state_dict(weights)
        return recommender

    def copy(self) -> "Recommender":
        """Return one with weights of its own, and the same frozen encoder."""
        news, weights = self.news, self.state_dict()
        news = restart_news(news.encoder, news.categories, news.vector_step, weights)
        twin = Recommender(self.model, news, self.max_history)
        twin.load_state_dict(weights)
        return twin


def restart_news(
    encoder: TextEncoder, categories: list[str], vector_step: float, saved: dict[str, Tensor]
) -> NewsModel:
    """Return an untrained news model with the centring and basis of a saved Recommender."""
    fixed = {name.removeprefix("news."): tensor for name, tensor in saved.items()}
    return NewsModel(encoder, categories, len(fixed["head.weight"]), vector_step, fixed)
