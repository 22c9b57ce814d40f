"""From a title's tokens to its one vector, in the way that the encoder's folder declares."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from fednews.server.text.encoder_files import first_line
from fednews.shared.errors import InputError

_KNOWN_MODULES = ("Pooling", "Dense", "LayerNorm", "Dropout", "Normalize")


class DeclaredModule(NamedTuple):
    """One sentence-transformers module that follows the transformer."""

    kind: str  # the name of its class
    folder: Path


@dataclass(frozen=True)
class Declaration:
    """What sentence-transformers would do around the transformer. The default is a plain mean."""

    prompt: str = ""
    lower_case: bool = False
    modules: tuple[DeclaredModule, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return what an encoder's folder declares.

        It is read without the library, which a run with cached titles never has to import.
        """
        if not (folder / "modules.json").is_file():
            return cls()
        try:
            modules = _listed_modules(folder)
            settings = _json(folder / "config_sentence_transformers.json", missing_ok=True)
            prompt = settings.get("prompts", {}).get(settings.get("default_prompt_name")) or ""
            transformer = _json(folder / "sentence_bert_config.json", missing_ok=True)
            lower_case = bool(transformer.get("do_lower_case"))
            # Every vector is scaled to length 1 later.
            while modules and modules[-1].kind == "Normalize":
                modules.pop()
            if not prompt and len(modules) == 1 and _is_mean(*modules[0]):
                modules = []
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"cannot read the modules that the encoder in {folder} declares: {error}"
            ) from error
        for kind, path in modules:
            if kind not in _KNOWN_MODULES:
                raise InputError(f"the encoder in {folder} has a module {kind}, which is not run")
            if kind in ("Dense", "LayerNorm") and not (path / "model.safetensors").is_file():
                raise InputError(f"the encoder's module in {path} has no model.safetensors")
        return cls(prompt, lower_case, tuple(modules))

    @property
    def files(self) -> list[Path]:
        """The modules' own files, which decide the vectors as much as the transformer's do."""
        paths = (path for _, folder in self.modules for path in sorted(folder.glob("*")))
        return [path for path in paths if path.suffix in (".json", ".safetensors")]

    def prepared(self, text: str) -> str:
        """Return the text as the tokenizer is to see it."""
        text = self.prompt + text
        return text.lower() if self.lower_case else text

    def pooling(self, prompt_tokens: int, device: torch.device) -> "TokenPooling":
        """Load the declared modules onto `device`."""
        modules = nn.Sequential(*map(_load, self.modules))
        return TokenPooling(modules.to(device), prompt_tokens)


@dataclass(frozen=True)
class TokenPooling:
    """The step from a text's tokens to its vector: the declared modules, or else a mean.

    The modules are frozen, and so are no part of a run's weights.
    """

    modules: nn.Sequential
    prompt_tokens: int

    def __call__(self, tokens: Tensor, present: Tensor) -> Tensor:
        """From [..., tokens, width], with zeros where none is present, to [..., pooled width]."""
        if not len(self.modules):
            return tokens.sum(-2) / present.sum(-1, keepdim=True)
        features = {
            "token_embeddings": tokens.flatten(0, -3),
            "attention_mask": present.flatten(0, -2).long(),
            "prompt_length": self.prompt_tokens,
        }
        pooled: Tensor = self.modules(features)["sentence_embedding"]
        return pooled.float().view(*tokens.shape[:-2], -1)


def _listed_modules(folder: Path) -> list[DeclaredModule]:
    modules = []
    for entry in _json(folder / "modules.json")[1:]:  # the first is the transformer
        _, _, kind = entry["type"].rpartition(".")
        modules.append(DeclaredModule(kind, folder / entry["path"]))
    return modules


def _load(module: DeclaredModule) -> nn.Module:
    from sentence_transformers.sentence_transformer import modules

    kind, folder = module
    try:
        loaded: nn.Module = getattr(modules, kind).load(str(folder), local_files_only=True)
    except Exception as error:  # the library raises many kinds, for a damaged folder
        raise InputError(f"cannot load the module in {folder}: {first_line(error)}") from error
    return loaded.eval().requires_grad_(False)


def _json(path: Path, missing_ok: bool = False) -> Any:
    return {} if missing_ok and not path.exists() else json.loads(path.read_bytes())


def _is_mean(kind: str, folder: Path) -> bool:
    """Whether a module only takes the mean of the tokens."""
    if kind != "Pooling":
        return False
    config = _json(folder / "config.json")
    if "pooling_mode" in config:
        return config["pooling_mode"] in ("mean", ["mean"])
    # The library's older spelling has a switch for each mode.
    modes = [name for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on]
    return modes == ["pooling_mode_mean_tokens"]
