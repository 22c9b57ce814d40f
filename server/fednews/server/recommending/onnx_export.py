"""The device model as two ONNX graphs, so that devices need neither torch nor the model's code.

Every shape is fixed. docs/protocol.md names the inputs.
"""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from fednews.server.models.architecture import architecture
from fednews.server.recommending.article_table import ArticleTable
from fednews.server.recommending.device_model import Batch, DeviceModel, click_losses
from fednews.server.training.quality import counters
from fednews.shared.catalogue import BasisMap
from fednews.shared.gateway.ranking import UNKNOWN_AGE
from fednews.shared.protocol.rounds import Publication, counter_unit

# Candidates that the score graph takes at once.
BLOCK = 250
Inputs = dict[str, Tensor]  # of a graph, by name


class DeviceGraphs:
    """What a device computes, as functions of plain tensors that can be exported.

    The article inputs are the columns of `ArticleVectors`, each [impressions, slots, ...]. An
    impression has slots for its history and then for its candidates. A model that reads ages also
    takes `ages`, which is [impressions, candidates].
    """

    def __init__(self, publication: Publication, clip: float) -> None:
        epoch = publication.epoch
        self._model = DeviceModel(publication.model, epoch)
        self._basis = BasisMap(*map(torch.tensor, epoch.basis))
        self._shape = publication.shape
        self._dim = epoch.vectors.dim
        self._clip = clip
        self._reads_ages = "ages" in architecture(publication.model).reads

    def export_score(self) -> bytes:
        """Return `score` as an ONNX file, for one history and BLOCK candidates."""
        return as_onnx(self.score, self._inputs(impressions=1, candidates=BLOCK))

    def export_update(self) -> bytes:
        """Return `update` as an ONNX file, for the publication's input shape."""
        shape = self._shape
        inputs = self._inputs(shape.impressions, shape.candidates)
        inputs["clicked"] = torch.zeros(shape.impressions, shape.candidates)
        return as_onnx(self.update, inputs)

    def score(self, inputs: Inputs) -> Tensor:
        """Return the score of each candidate."""
        article_table, batch = self._as_batch(inputs)
        return self._scores(inputs["weights"], article_table, batch).flatten()

    def update(self, inputs: Inputs) -> Tensor:
        """Return the clipped gradient of the reader's mean loss, then the quality counters."""
        clicked = inputs["clicked"]
        article_table, batch = self._as_batch(inputs)
        batch = batch._replace(clicked=clicked[None] > 0)
        # The loss is a mean over the impressions that the device has filled, not over all.
        filled = (clicked.sum(-1) > 0).float().sum().clamp(min=1)

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            scores = self._scores(weights, article_table, batch)
            return click_losses(scores, batch).sum() * self._shape.impressions / filled, scores

        gradient, scores = torch.func.grad(loss, has_aux=True)(inputs["weights"])
        # Only so that the counters keep their share. The guarantee rests on the device's own clip.
        gradient = gradient / (gradient.square().sum().sqrt() / self._clip).clamp(min=1)
        floor = article_table[batch.history].similarity(article_table[batch.candidates]).sum(-2)
        counts = counters(scores, floor, batch)
        return torch.cat([gradient, counts * counter_unit(self._clip)])

    def _inputs(self, impressions: int, candidates: int) -> Inputs:
        """Return zeros of the shapes and types of the inputs that both graphs take."""
        slots = (impressions, self._shape.history + candidates)
        length = sum(weight.numel() for weight in self._model.parameters())
        inputs = {
            "weights": torch.zeros(length),
            "codes": torch.zeros(*slots, self._dim, dtype=torch.int8),
            "steps": torch.zeros(slots),
            "appeal": torch.zeros(slots),
            "categories": torch.zeros(slots, dtype=torch.int32),
        }
        if self._reads_ages:
            inputs["ages"] = torch.zeros(impressions, candidates)
        return inputs

    def _as_batch(self, inputs: Inputs) -> tuple[ArticleTable, Batch]:
        """Return a table with a row for each slot, and the impressions, with nothing clicked."""
        columns = ("codes", "steps", "appeal", "categories")
        codes, steps, appeal, categories = (inputs[name].flatten(0, 1) for name in columns)
        content = codes.float() * steps[:, None]
        rows = self._basis.rows(content, categories.clamp(min=0).long())
        article_table = ArticleTable.of_parts(content, appeal, categories, rows)
        # The mask makes an empty slot ABSENT, which is 0.
        numbers = torch.arange(1, len(codes) + 1) * (categories >= 0)
        impressions = len(inputs["codes"])
        numbers = numbers.view(1, impressions, -1)
        history = numbers[..., : self._shape.history]
        candidates = numbers[..., self._shape.history :]
        ages = inputs["ages"][None] if self._reads_ages else None
        return article_table, Batch(history, candidates, clicked=candidates < 0, ages=ages)

    def _scores(self, weights: Tensor, article_table: ArticleTable, batch: Batch) -> Tensor:
        """Run the device model with these flat weights in place of its own."""
        named = dict(self._model.named_parameters())
        parts = weights.split([weight.numel() for weight in named.values()])
        given = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        scores: Tensor = torch.func.functional_call(self._model, given, (article_table, batch))
        return scores


def as_onnx(function: Callable[[Inputs], Tensor], inputs: Inputs, may_read: bool = False) -> bytes:
    """Trace a function on example inputs, and return it as an ONNX file.

    If it `may_read` a tensor's value, the example's value is fixed in the graph.
    """
    names = list(inputs)
    examples = tuple(inputs.values())

    def by_place(*tensors: Tensor) -> Tensor:
        return function(dict(zip(names, tensors, strict=True)))

    decompositions: dict[Any, Any] = dict(torch.export.default_decompositions().materialize())
    # Devices allow no Div, because whole numbers divided by zero can end a process.
    for division in (torch.ops.aten.div.Tensor, torch.ops.aten.div.Scalar):
        decompositions[division] = lambda a, b: a * (1 / b)
    # In onnxruntime, Exp is much faster than Pow.
    decompositions[torch.ops.aten.pow.Scalar] = lambda base, power: (power * math.log(base)).exp()
    traced = make_fx(by_place, decompositions, _error_on_data_dependent_ops=not may_read)(*examples)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The exporter saves the generator of any GPU that it sees, which would start CUDA.
    no_gpu = mock.patch.object(torch.cuda, "is_available", torch.cuda.is_initialized)
    with warnings.catch_warnings(action="ignore"), no_gpu:
        program = torch.onnx.export(
            traced.eval(), examples, input_names=names, opset_version=18, verbose=False
        )
    assert program is not None
    model = program.model_proto
    for part in [model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input]:
        part.ClearField("metadata_props")  # stack traces, with the server's paths
    if "ages" in inputs:
        # An initializer is the default of the input with its name. SDKs of 0.3.0 give no ages.
        unknown = np.full(inputs["ages"].shape, UNKNOWN_AGE, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(unknown, "ages"))
    return bytes(model.SerializeToString())
