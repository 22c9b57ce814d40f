"""The device model as two ONNX graphs, so that devices need neither torch nor the model's code.

Every shape is fixed. docs/protocol.md names the inputs.
"""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch, DeviceModel, click_losses
from fednews.server.training.quality import counters
from fednews.shared.catalogue import BasisMap
from fednews.shared.protocol.rounds import Publication, counter_unit

# Candidates that the score graph takes at once.
BLOCK = 250
_ARTICLE_INPUTS = ["codes", "steps", "appeal", "categories"]


class DeviceGraphs:
    """What a device computes, as functions of plain tensors that can be exported.

    The article inputs are the columns of `ArticleVectors`, each [impressions, slots, ...]. An
    impression has slots for its history and then for its candidates.
    """

    def __init__(self, publication: Publication, clip: float) -> None:
        epoch = publication.epoch
        self._model = DeviceModel(publication.model, epoch)
        self._basis = BasisMap(*map(torch.tensor, epoch.basis))
        self._shape = publication.shape
        self._dim = epoch.vectors.dim
        self._clip = clip

    def export_score(self) -> bytes:
        """Return `score` as an ONNX file, for one history and BLOCK candidates."""
        inputs = self._inputs(impressions=1, candidates=BLOCK)
        return _export(self.score, inputs, ["weights", *_ARTICLE_INPUTS])

    def export_update(self) -> bytes:
        """Return `update` as an ONNX file, for the publication's input shape."""
        shape = self._shape
        clicked = torch.zeros(shape.impressions, shape.candidates)
        inputs = [*self._inputs(shape.impressions, shape.candidates), clicked]
        return _export(self.update, inputs, ["weights", *_ARTICLE_INPUTS, "clicked"])

    def score(self, weights: Tensor, *articles: Tensor) -> Tensor:
        """Return the score of each candidate."""
        article_table, history, candidates = self._as_table(*articles)
        batch = Batch(history, candidates, clicked=candidates < 0)  # none is
        return self._scores(weights, article_table, batch).flatten()

    def update(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        """Return the clipped gradient of the reader's mean loss, then the quality counters."""
        *articles, clicked = inputs
        article_table, history, candidates = self._as_table(*articles)
        batch = Batch(history, candidates, clicked=clicked[None] > 0)
        # The loss is a mean over the impressions that the device has filled, not over all.
        filled = (clicked.sum(-1) > 0).float().sum().clamp(min=1)

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            scores = self._scores(weights, article_table, batch)
            return click_losses(scores, batch).sum() * self._shape.impressions / filled, scores

        gradient, scores = torch.func.grad(loss, has_aux=True)(weights)
        # Only so that the counters keep their share. The guarantee rests on the device's own clip.
        gradient = gradient / (gradient.square().sum().sqrt() / self._clip).clamp(min=1)
        floor = article_table[history].similarity(article_table[candidates]).sum(-2)
        counts = counters(scores, floor, batch)
        return torch.cat([gradient, counts * counter_unit(self._clip)])

    def _inputs(self, impressions: int, candidates: int) -> list[Tensor]:
        """Return zeros of the shapes and types of the weights and of the article inputs."""
        slots = (impressions, self._shape.history + candidates)
        length = sum(weight.numel() for weight in self._model.parameters())
        codes = torch.zeros(*slots, self._dim, dtype=torch.int8)
        steps = torch.zeros(slots)
        appeal = torch.zeros(slots)
        categories = torch.zeros(slots, dtype=torch.int32)
        return [torch.zeros(length), codes, steps, appeal, categories]

    def _as_table(self, *articles: Tensor) -> tuple[ArticleTable, Tensor, Tensor]:
        """Return a table with a row for each slot, and the history's and candidates' numbers."""
        codes, steps, appeal, categories = (each.flatten(0, 1) for each in articles)
        content = codes.float() * steps[:, None]
        rows = self._basis.rows(content, categories.clamp(min=0).long())
        article_table = ArticleTable.of_parts(content, appeal, categories, rows)
        # The mask makes an empty slot ABSENT, which is 0.
        numbers = torch.arange(1, len(codes) + 1) * (categories >= 0)
        impressions = len(articles[0])
        numbers = numbers.view(1, impressions, -1)
        history = numbers[..., : self._shape.history]
        candidates = numbers[..., self._shape.history :]
        return article_table, history, candidates

    def _scores(self, weights: Tensor, article_table: ArticleTable, batch: Batch) -> Tensor:
        """Run the device model with these flat weights in place of its own."""
        named = dict(self._model.named_parameters())
        parts = weights.split([weight.numel() for weight in named.values()])
        given = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        scores: Tensor = torch.func.functional_call(self._model, given, (article_table, batch))
        return scores


def _export(function: Callable[..., Tensor], inputs: list[Tensor], names: list[str]) -> bytes:
    """Trace a function on example inputs, and return it as an ONNX file with these input names."""
    decompositions: dict[Any, Any] = dict(torch.export.default_decompositions().materialize())
    # Devices allow no Div, because whole numbers divided by zero can end a process.
    for division in (torch.ops.aten.div.Tensor, torch.ops.aten.div.Scalar):
        decompositions[division] = lambda a, b: a * (1 / b)
    # In onnxruntime, Exp is much faster than Pow.
    decompositions[torch.ops.aten.pow.Scalar] = lambda base, power: (power * math.log(base)).exp()
    traced = make_fx(lambda *tensors: function(*tensors), decompositions)(*inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The exporter saves the generator of any GPU that it sees, which would start CUDA.
    no_gpu = mock.patch.object(torch.cuda, "is_available", torch.cuda.is_initialized)
    with warnings.catch_warnings(action="ignore"), no_gpu:
        program = torch.onnx.export(
            traced.eval(), tuple(inputs), input_names=names, opset_version=18, verbose=False
        )
    assert program is not None
    model = program.model_proto
    for part in [model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input]:
        part.ClearField("metadata_props")  # stack traces, with the server's paths
    return bytes(model.SerializeToString())
