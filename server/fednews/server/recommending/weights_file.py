"""Tensors with a versioned description and a checksum, in one safetensors file."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fednews.shared.errors import InputError

FORMAT = 2  # of weights, checkpoints and optimisers' state. Format 1 has no checksum


def write_weights(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Write the tensors, and a description that JSON can hold."""
    text = json.dumps({"format": FORMAT, **description})
    tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    path.write_bytes(save(tensors, {"fednews": text, "sha256": _checksum(text, tensors)}))


def read_weights(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the description, which has the file's `format`, and the tensors."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            description = json.loads(metadata["fednews"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = description["format"]
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by fednews") from error
    if version not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {version}; upgrade fednews")
    if version > 1 and metadata.get("sha256") != _checksum(metadata["fednews"], tensors):
        raise InputError(f"{path} is damaged: its contents do not match its checksum")
    if version == 1 and any(_has_lost_values(name, tensor) for name, tensor in tensors.items()):
        raise InputError(f"{path} is damaged: a part of it has been overwritten")
    return description, tensors


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _has_lost_values(name: str, tensor: Tensor) -> bool:
    """Whether vectors that have length 1 in any model do not. It stands in for a checksum."""
    if name.endswith(".components"):
        lengths = tensor.norm(dim=0)
    elif name.endswith(".topic_centres"):
        lengths = tensor.norm(dim=1)
        # A catalogue with one distinct title has no direction to find, so its centres are zero.
        if not lengths.any():
            return False
    else:
        return False
    return not torch.allclose(lengths, torch.ones_like(lengths), atol=1e-3)
