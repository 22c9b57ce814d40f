"""Two modules for sentence-transformers, for news models that its own cannot express.

This file is copied into such a model's folder. It needs onnxruntime, and nothing of fednews.
"""

from pathlib import Path
from typing import Any, Self

import onnxruntime
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers.base.modules import InputModule, Module
from torch import Tensor
from transformers import AutoTokenizer

Features = dict[str, Any]


class Words(InputModule):
    """Looks up a frozen vector for each of a title's first tokens."""

    config_keys = ["max_seq_length"]
    tokenizer: Any

    def __init__(self, tokenizer: Any, table: Tensor, max_seq_length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tokenizer = tokenizer
        self.table = torch.nn.Embedding.from_pretrained(table)
        self.max_seq_length = max_seq_length

    def preprocess(self, inputs: Any, prompt: str | None = None, **_: Any) -> Features:
        """Return the titles' tokens, padded on the right, and which of them are present."""
        found = self.tokenizer(
            list(inputs),
            add_special_tokens=False,
            truncation=True,
            padding="max_length",
            padding_side="right",
            max_length=self.max_seq_length,
            return_tensors="pt",
        )
        return dict(found)

    def forward(self, features: Features, **_: Any) -> Features:
        """Add each token's vector."""
        return features | {"token_embeddings": self.table(features["input_ids"])}

    def save(self, output_path: str, *_: Any, **__: Any) -> None:
        """Write the tokenizer and the table."""
        self.save_config(output_path)
        self.tokenizer.save_pretrained(output_path)
        save_file({"table": self.table.weight}, Path(output_path, "words.safetensors"))

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", *_: Any, **__: Any) -> Self:
        """Read what `save` wrote."""
        folder = str(cls.load_dir_path(model_name_or_path, subfolder))
        table = load_file(Path(folder, "words.safetensors"))["table"]
        return cls(AutoTokenizer.from_pretrained(folder), table, **cls.load_config(folder))


class Head(Module):
    """Runs an ONNX graph whose inputs are named after features, and have fixed shapes."""

    def __init__(self, graph: bytes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = graph
        self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])

    def get_embedding_dimension(self) -> int:
        """Return the length of a title's vector."""
        return int(self._session.get_outputs()[0].shape[-1])

    def forward(self, features: Features, **options: Any) -> Features:
        """Set each title's vector, working through the batch in padded blocks."""
        shapes = {each.name: each.shape for each in self._session.get_inputs()}
        titles = len(features["attention_mask"])
        block, _ = self._session.get_outputs()[0].shape
        parts = []
        for start in range(0, titles, block):
            inputs = {}
            for name, shape in shapes.items():
                values = features[name][start : start + block].detach().cpu()
                padded = torch.zeros(shape)
                padded[tuple(map(slice, values.shape))] = values
                inputs[name] = padded.numpy()
            parts.append(torch.from_numpy(self._session.run(None, inputs)[0]))
        vectors = torch.cat(parts)[:titles].to(features["attention_mask"].device)
        return features | {"sentence_embedding": vectors}

    def save(self, output_path: str, *_: Any, **__: Any) -> None:
        """Write the graph."""
        Path(output_path, "head.onnx").write_bytes(self._graph)

    @classmethod
    def load(cls, model_name_or_path: str, subfolder: str = "", *_: Any, **__: Any) -> Self:
        """Read what `save` wrote."""
        folder = str(cls.load_dir_path(model_name_or_path, subfolder))
        return cls(Path(folder, "head.onnx").read_bytes())
