"""Efficient-FedRec's user model, on 500 clients with one impression each and given news vectors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

CLIENTS, HISTORY, CANDIDATES = 500, 50, 21
DIM, HEADS, POOLING = 400, 20, 200
CLIP, STEP = 1.0, 0.01


class Clients(NamedTuple):
    history: torch.Tensor  # [clients, HISTORY, DIM], zero past a client's length
    candidates: torch.Tensor  # [clients, CANDIDATES, DIM]; the first was clicked
    present: torch.Tensor  # [clients, HISTORY]

    @classmethod
    def draw(cls, device, count=CLIENTS):
        torch.manual_seed(0)
        lengths = np.random.default_rng(0).lognormal(2.95, 1.05, count).clip(1, HISTORY)
        present = torch.arange(HISTORY) < torch.tensor(lengths.astype(int))[:, None]
        history = torch.randn(count, HISTORY, DIM) * present[..., None] / 10
        candidates = torch.randn(count, CANDIDATES, DIM) / 10
        return cls(history.to(device), candidates.to(device), present.to(device))

    def take(self, clients, length=HISTORY):
        history, present = self.history[clients, :length], self.present[clients, :length]
        return Clients(history, self.candidates[clients], present)


class UserModel(nn.Module):
    """Self-attention and additive pooling: 561,601 weights. Each tool gets its faster attention."""

    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.project = nn.Linear(DIM, 3 * DIM)
        self.pool_hidden = nn.Linear(DIM, POOLING)
        self.pool_weight = nn.Linear(POOLING, 1)

    def forward(self, history, candidates, present):
        parts = self.project(history).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = scaled_dot_product_attention(*parts, present[:, None, None])
        else:
            mixed = Attention.apply(parts, present)
        mixed = mixed.transpose(1, 2).flatten(2)
        logits = self.pool_weight(self.pool_hidden(mixed).tanh()).mT
        reader = logits.masked_fill(~present[:, None], -1e9).softmax(-1) @ mixed
        return (reader @ candidates.mT)[:, 0]

    def losses(self, clients):
        return -self(*clients).float().log_softmax(-1)[:, 0]


class Attention(torch.autograd.Function):
    """Plain products. Heads are so small that moving values costs as much as multiplying them, so
    the backward pass writes its three results into one tensor and works in place."""

    @staticmethod
    def forward(ctx, parts, present):
        queries, keys, values = parts.flatten(1, 2)
        # [clients × heads, key, query], because sums over the outer axis vectorise best.
        mask = torch.where(present, 0, -1e9).to(keys.dtype).repeat_interleave(HEADS, 0)[..., None]
        logits = torch.baddbmm(mask, keys, queries.mT, alpha=keys.shape[-1] ** -0.5)
        # CUDA's autocast gives a softmax in fp32, and the backward pass runs outside autocast.
        weights = logits.softmax(1).to(values.dtype)
        ctx.save_for_backward(queries, keys, values, weights)
        return (weights.mT @ values).unflatten(0, (-1, HEADS))

    @staticmethod
    def backward(ctx, grad):
        queries, keys, values, weights = ctx.saved_tensors
        grad = grad.flatten(0, 1)
        logits = (values @ grad.mT).mul_(weights)
        logits.addcmul_(weights, logits.sum(1, keepdim=True), value=-1)
        grads, scale = grad.new_empty(3, *grad.shape), keys.shape[-1] ** -0.5
        grads[0].baddbmm_(logits.mT, keys, beta=0, alpha=scale)
        grads[1].baddbmm_(logits, queries, beta=0, alpha=scale)
        torch.bmm(weights, grad, out=grads[2])
        return grads.unflatten(1, (-1, HEADS)), None


@torch.no_grad()
def noisy_step(model, total, count):
    """Add Gaussian noise, as all the tools compared do, and descend."""
    mean = (total.float() + CLIP * torch.randn_like(total, dtype=torch.float32)) / count
    weights = list(model.parameters())
    for weight, part in zip(weights, mean.split([w.numel() for w in weights]), strict=True):
        weight -= STEP * part.view_as(weight)
