"""Tensors with a versioned description, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fednews.shared.errors import InputError


def write_weights(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    path.write_bytes(save(tensors, {"fednews": json.dumps(description)}))


def read_weights(path: Path, version: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["fednews"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged, or was not written by fednews") from error
    if description["format"] != version:
        raise InputError(f"{path} has format {description['format']}; upgrade fednews")
    return description, tensors
