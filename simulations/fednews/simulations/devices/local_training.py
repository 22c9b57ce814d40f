"""Clients that take several steps on their own impressions, before they answer.

Readers who share a batch each have weights of their own. A linear layer gives reader r
`x (W + Δr)ᵀ`, which is the shared layer's output plus a small product with that reader's change.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fednews.server.models.architecture import trainable
from fednews.simulations.devices.batching import reader_gradients
from fednews.simulations.devices.examples import Chunk, Readers, on
from fednews.simulations.devices.virtual_clients import VirtualClients, Weights


@dataclass(frozen=True)
class LocalTraining:
    """Plain gradient descent over a reader's impressions, oldest first."""

    clients: VirtualClients
    epochs: int
    learning_rate: float
    batch_size: int | None  # None takes all of a reader's impressions in each step
    proximal: float  # FedProx's μ: the loss gains μ/2 times the squared distance from the start

    def updates(
        self, weights: Weights, readers: Readers, shares: NDArray[np.float64]
    ) -> Iterator[tuple[Readers, Tensor]]:
        """Yield places in `readers`, and how far those readers' weights moved: [places, weights].

        Each reader takes only their entry in `shares` of the steps, rounded up.
        """
        clients = self.clients
        device = clients.hardware.device
        clients.load(weights)
        for places, chunk in clients.chunks(readers):
            size = self.batch_size or chunk.impressions.shape[1]
            steps = self.epochs * chunk.impressions.split(size, 1)
            allowed = on(device, np.ceil(shares[places] * len(steps)))[:, None]
            moved = torch.zeros(len(places), len(weights), device=device)
            for step, impressions in enumerate(steps):
                part = chunk._replace(impressions=impressions)
                if step:
                    part = clients.with_dropout(part, readers[places])
                    gradients = self._gradients_at(weights, moved, part)
                else:
                    gradients = self._gradients(part)
                gradients.add_(moved, alpha=self.proximal)
                moved.sub_(gradients.mul_(step < allowed), alpha=self.learning_rate)
            yield places, moved

    def _gradients_at(self, weights: Weights, moved: Tensor, chunk: Chunk) -> Tensor:
        """Return each reader's gradient at `weights` plus their own row of `moved`."""
        clients = self.clients
        if clients.batched:
            with _own_weights(clients.model, moved):
                return self._gradients(chunk)
        clients.load(weights + moved[0].cpu().numpy())
        gradients = self._gradients(chunk)
        clients.load(weights)
        return gradients

    def _gradients(self, chunk: Chunk) -> Tensor:
        clients = self.clients
        return reader_gradients(
            clients.model, chunk, clients.losses, clients.hardware, clients.batched
        ).vectors()


@contextmanager
def _own_weights(model: nn.Module, moved: Tensor) -> Iterator[None]:
    """Have the model's linear layers add each reader's row of `moved` to their weights."""
    weights = trainable(model)
    parts = moved.split([weight.numel() for weight in weights], 1)
    changes: dict[Tensor, Tensor] = {
        weight: part.unflatten(1, weight.shape) for weight, part in zip(weights, parts, strict=True)
    }

    def add_change(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        tokens = inputs[0].reshape(len(moved), -1, layer.in_features)
        change = tokens @ changes[layer.weight].mT
        if layer.bias is not None:
            change = change + changes[layer.bias][:, None]
        return output + change.view_as(output)

    layers = [m for m in model.modules() if isinstance(m, nn.Linear) and m.weight in changes]
    hooks = [layer.register_forward_hook(add_change) for layer in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
