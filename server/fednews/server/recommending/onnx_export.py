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
from fednews.server.training.quality import COUNTER_SHARE, counters
from fednews.shared.catalogue import BasisMap
from fednews.shared.protocol.rounds import Publication

# Candidates that the score graph takes at once.
BLOCK = 250
_ARTICLE_INPUTS = ["codes", "steps", "appeal", "categories"]


class DeviceGraphs:
    def __init__(self, publication: Publication, clip: float) -> None:
        epoch = publication.epoch
        self._model = DeviceModel(publication.model, epoch)
        self._basis = BasisMap(*map(torch.tensor, epoch.basis))
        self._shape, self._dim, self._clip = publication.shape, epoch.codes.shape[1], clip

    def export_score(self) -> bytes:
        inputs = self._inputs(1, BLOCK)
        return _export(self.score, inputs, ["weights", *_ARTICLE_INPUTS])

    def export_update(self) -> bytes:
        impressions, candidates = self._shape.impressions, self._shape.candidates
        inputs = [*self._inputs(impressions, candidates), torch.zeros(impressions, candidates)]
        return _export(self.update, inputs, ["weights", *_ARTICLE_INPUTS, "clicked"])

    def score(self, weights: Tensor, *articles: Tensor) -> Tensor:
        article_table, history, candidates = self._shelve(*articles)
        return self._scores(
            weights, article_table, Batch(history, candidates, candidates < 0)
        ).flatten()

    def update(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        """Return the clipped gradient of the reader's mean loss, then the quality counters."""
        article_table, history, candidates = self._shelve(*inputs[:-1])
        batch = Batch(history, candidates, inputs[-1][None] > 0)
        filled = (inputs[-1].sum(-1) > 0).float().sum().clamp(min=1)

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            scores = self._scores(weights, article_table, batch)
            return click_losses(scores, batch).sum() * self._shape.impressions / filled, scores

        gradient, scores = torch.func.grad(loss, has_aux=True)(weights)
        # Only so that the counters keep their share. The guarantee rests on the device's own clip.
        gradient = gradient / (gradient.square().sum().sqrt() / self._clip).clamp(min=1)
        floor = article_table[history].similarity(article_table[candidates]).sum(-2)
        counts = counters(scores, floor, batch)
        return torch.cat([gradient, counts * (COUNTER_SHARE * self._clip / math.sqrt(len(counts)))])

    def _inputs(self, impressions: int, candidates: int) -> list[Tensor]:
        slots = (impressions, self._shape.history + candidates)
        length = sum(weight.numel() for weight in self._model.parameters())
        codes = torch.zeros(*slots, self._dim, dtype=torch.int8)
        categories = torch.zeros(slots, dtype=torch.int32)
        return [torch.zeros(length), codes, torch.zeros(slots), torch.zeros(slots), categories]

    def _shelve(self, *articles: Tensor) -> tuple[ArticleTable, Tensor, Tensor]:
        """Each impression has slots for its history and then its candidates."""
        codes, steps, appeal, categories = (each.flatten(0, 1) for each in articles)
        content = codes.float() * steps[:, None]
        rows = self._basis.rows(content, categories.clamp(min=0).long())
        article_table = ArticleTable.of_parts(content, appeal, categories, rows)
        numbers = (torch.arange(1, len(codes) + 1) * (categories >= 0)).view(
            1, len(articles[0]), -1
        )
        return (
            article_table,
            numbers[..., : self._shape.history],
            numbers[..., self._shape.history :],
        )

    def _scores(self, weights: Tensor, article_table: ArticleTable, batch: Batch) -> Tensor:
        named = dict(self._model.named_parameters())
        parts = weights.split([weight.numel() for weight in named.values()])
        given = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        scores: Tensor = torch.func.functional_call(self._model, given, (article_table, batch))
        return scores


def _export(function: Callable[..., Tensor], inputs: list[Tensor], names: list[str]) -> bytes:
    table: dict[Any, Any] = dict(torch.export.default_decompositions().materialize())
    # Devices allow no Div, because whole numbers divided by zero can end a process.
    for division in (torch.ops.aten.div.Tensor, torch.ops.aten.div.Scalar):
        table[division] = lambda a, b: a * (1 / b)
    # In onnxruntime, Exp is much faster than Pow.
    table[torch.ops.aten.pow.Scalar] = lambda base, power: (power * math.log(base)).exp()
    traced = make_fx(lambda *tensors: function(*tensors), table)(*inputs)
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
