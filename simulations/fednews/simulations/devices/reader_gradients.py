"""Every reader's own gradient, from one backward pass over a batch of readers.

A linear layer's gradient for one reader is `gradsᵀ inputs` over that reader's tokens. Keeping the
two factors gives each reader's norm and the clipped sum without forming a gradient per reader
(Goodfellow, 2015; Bu, Wang, Zha and Karypis, 2023).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fednews.server.models.architecture import trainable
from fednews.shared.privacy.clipping import clip_factors


def gradients_of(loss: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return the gradient for each input, with zeros where the loss does not depend on it."""
    if not loss.requires_grad:
        return tuple(torch.zeros_like(each) for each in inputs)
    return torch.autograd.grad(loss, inputs, materialize_grads=True)


@dataclass
class LinearFactors:
    """One linear layer's gradients, for each reader of a batch."""

    layer: nn.Linear
    inputs: Tensor  # [readers, tokens, in]
    grads: Tensor  # [readers, tokens, out]

    @cached_property
    def weight(self) -> Tensor:
        """Each reader's gradient of the weight: [readers, out, in]."""
        return self.grads.mT @ self.inputs

    @cached_property
    def bias(self) -> Tensor:
        """Each reader's gradient of the bias: [readers, out]."""
        return self.grads.sum(1)

    @property
    def is_small(self) -> bool:
        """Whether forming each reader's gradient costs less than two Gram matrices."""
        rows, columns = self.layer.weight.shape
        return rows * columns <= self.inputs.shape[1] * (rows + columns)

    def squared_norms(self) -> Tensor:
        """Return the squared norm of each reader's gradient of this layer: [readers]."""
        if self.is_small:
            squares = self.weight.square().sum((1, 2))
        else:
            grams = (self.inputs @ self.inputs.mT) * (self.grads @ self.grads.mT)
            squares = grams.sum((1, 2)).clamp(min=0)
        return squares if self.layer.bias is None else squares + self.bias.square().sum(1)

    def add_to(self, sums: dict[Tensor, Tensor], factors: Tensor) -> None:
        """Add each reader's gradient, times their entry in `factors`, to the layer's `sums`."""
        weight_sum = sums[self.layer.weight]
        if self.is_small:
            weight_sum.view(-1).addmv_(self.weight.flatten(1).T, factors)
        else:
            scaled = self.inputs * factors[:, None, None]
            weight_sum.addmm_(self.grads.flatten(0, 1).T, scaled.flatten(0, 1))
        if self.layer.bias is not None:
            sums[self.layer.bias].addmv_(self.bias.T, factors)

    def only(self, readers: Tensor) -> "LinearFactors":
        """Return the factors with zeros for all other readers."""
        kept = readers[:, None, None]
        return LinearFactors(self.layer, self.inputs.where(kept, 0), self.grads.where(kept, 0))


class _LayerCall(NamedTuple):
    layer: nn.Module
    input: Tensor
    output: Tensor


class ReaderGradients:
    """The gradients of `losses()`, which runs `model` and returns one loss for each reader.

    All trainable weights must be in `nn.Linear` layers that the model calls, on inputs whose first
    axis is the reader. Vectors are laid out as `trainable(model)`. `of_inputs` has the gradients
    of any other `inputs`.
    """

    def __init__(self, model: nn.Module, losses: Callable[[], Tensor], *inputs: Tensor) -> None:
        self._weights = trainable(model)
        calls: list[_LayerCall] = []

        def record(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
            calls.append(_LayerCall(layer, given[0].detach(), output))

        layers = _linear_layers(model)
        hooks = [layer.register_forward_hook(record) for layer in layers]
        try:
            loss = losses()
        finally:
            for hook in hooks:
                hook.remove()
        self._readers = len(loss)
        outputs = [call.output for call in calls]
        grads = gradients_of(loss.sum(), [*outputs, *inputs])
        self.of_inputs = grads[len(outputs) :]
        self._layers: list[LinearFactors] = []
        for layer in layers:
            uses = [i for i, call in enumerate(calls) if call.layer is layer]
            if uses:
                layer_inputs = self._tokens([calls[i].input for i in uses])
                layer_grads = self._tokens([grads[i] for i in uses])
                self._layers.append(LinearFactors(layer, layer_inputs, layer_grads))

    def add_clipped(self, total: Tensor, clip: float) -> None:
        """Add the sum of the clipped gradients to `total`. One that is not finite adds zeros."""
        if not self._layers:
            return
        norms = torch.stack([layer.squared_norms() for layer in self._layers]).sum(0).sqrt()
        factors = clip_factors(norms, clip)
        layers = self._layers
        # Zero times NaN is NaN. Asking a GPU whether there is any would cost more than clearing it.
        if not (factors.is_cpu and factors.all()):
            layers = [layer.only(factors > 0) for layer in layers]
        sums = self._by_weight(total)
        for layer in layers:
            layer.add_to(sums, factors)

    def vectors(self) -> Tensor:
        """Return the gradients as they are, unclipped: [readers, weights]."""
        length = sum(weight.numel() for weight in self._weights)
        vectors = self._weights[0].new_zeros(self._readers, length)
        parts = self._by_weight(vectors)
        for factors in self._layers:
            parts[factors.layer.weight].copy_(factors.weight)
            if factors.layer.bias is not None:
                parts[factors.layer.bias].copy_(factors.bias)
        return vectors

    def _by_weight(self, flat: Tensor) -> dict[Tensor, Tensor]:
        """Return each weight's view into `flat`, whose last axis is laid out as they are."""
        parts = flat.split([weight.numel() for weight in self._weights], -1)
        return {w: p.unflatten(-1, w.shape) for w, p in zip(self._weights, parts, strict=True)}

    def _tokens(self, uses: list[Tensor]) -> Tensor:
        """Join the tensors from every call of one layer: [readers, tokens, width]."""
        if any(len(use) != self._readers for use in uses):
            raise TypeError("a linear layer was called on an input whose first axis is not readers")
        tokens = [use.reshape(self._readers, -1, use.shape[-1]).float() for use in uses]
        return tokens[0] if len(tokens) == 1 else torch.cat(tokens, 1)


class OneGradient:
    """The gradient of a batch of one reader, by plain autograd, which works for any model."""

    def __init__(self, model: nn.Module, losses: Callable[[], Tensor]) -> None:
        [loss] = losses()
        parts = gradients_of(loss, trainable(model))
        self._gradient = torch.cat([part.to_dense().flatten() for part in parts])

    def add_clipped(self, total: Tensor, clip: float) -> None:
        """Add the clipped gradient to `total`. One that is not finite adds nothing."""
        [factor] = clip_factors(self._gradient.double().norm()[None], clip)
        if factor:
            total += factor * self._gradient

    def vectors(self) -> Tensor:
        """Return the gradient as it is, unclipped: [1, weights]."""
        return self._gradient[None]


def _linear_layers(model: nn.Module) -> list[nn.Linear]:
    """Return the layers that have trainable weights, and refuse any that is not linear."""
    owners = [
        m for m in model.modules() if any(w.requires_grad for w in m.parameters(recurse=False))
    ]
    layers = [owner for owner in owners if type(owner) is nn.Linear]
    if others := {type(owner).__name__ for owner in owners if owner not in layers}:
        raise TypeError(f"per-reader gradients need nn.Linear layers, not {sorted(others)}")
    return layers
