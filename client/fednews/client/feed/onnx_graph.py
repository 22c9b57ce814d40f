"""Running a graph that the server sent, without trusting it.

It may do arithmetic on tensors whose shapes are fixed. So it cannot branch, loop or read a file,
and the memory that it takes does not depend on clicks.
"""

import os
import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fednews.client.feed import onnx_outline_pb2 as onnx
from fednews.shared.errors import RefusalError
from fednews.shared.gateway.calls import parse

# onnxruntime reports to its makers by default, and reads this when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()

# Div and Mod are left out, because whole numbers divided by zero can end a process.
ARITHMETIC = b"""Abs Add And Cast Clip Concat Equal Erf Exp Gather GatherElements GatherND Gemm
    Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Max Min Mul Neg Not Or Pow
    Reciprocal Relu ScatterElements ScatterND Sigmoid Sign Softmax Sqrt Sub Tanh Transpose
    Where""".split()
# Their later inputs set the shape of the result, and so must be constants.
RESHAPING = b"""Expand Pad ReduceMax ReduceMean ReduceSum Reshape Slice Split Squeeze TopK
    Unsqueeze""".split()
_INSTRUCTIONS_BETWEEN_CHECKS = 16  # of SQLite's machine: a row or two
_LOG_ONLY_FATAL = 4  # onnxruntime's level. An error could quote the reader's data


class OnnxGraph:
    """A graph from the server that has been checked, and is ready to run on one thread."""

    def __init__(self, content: bytes, keep_memory: bool = False) -> None:
        _require_allowed(parse(onnx.Model, content))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the app has other uses for its cores
        options.enable_cpu_mem_arena = keep_memory  # between runs, for a graph that runs often
        options.log_severity_level = _LOG_ONLY_FATAL
        options.add_session_config_entry("session.load_model_format", "ONNX")
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise RefusalError(f"the server's graph cannot be loaded: {error}") from error
        # An input that has a default is listed apart from the others.
        inputs = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self.inputs = frozenset(each.name for each in inputs)

    def run(
        self, inputs: Mapping[str, NDArray[Any]], length: int, stop: "Stop | None" = None
    ) -> NDArray[np.float32]:
        """Return `length` finite values. A failure may depend on clicks, so it gives zeros."""
        try:
            [output] = self._session.run(None, inputs, (stop or Stop()).options)
            values = np.asarray(output, np.float32).reshape(length)
        except Exception:
            return np.zeros(length, np.float32)
        return values if np.isfinite(values).all() else np.zeros(length, np.float32)


class Stop:
    """A signal that ends a computation: its graphs, its queries and its loops.

    Call it, from any thread, to give the signal.
    """

    def __init__(self) -> None:
        self.options = onnxruntime.RunOptions()
        self.options.log_severity_level = _LOG_ONLY_FATAL

    def __call__(self) -> None:
        self.options.terminate = True

    def check(self) -> None:
        """Raise TimeoutError if the computation has been ended. Loops call it as they go."""
        if self.options.terminate:
            raise TimeoutError

    def watch(self, db: sqlite3.Connection) -> None:
        """Make the queries of this connection fail, once the computation has been ended."""
        db.set_progress_handler(lambda: self.options.terminate, _INSTRUCTIONS_BETWEEN_CHECKS)


def _require_allowed(model: onnx.Model) -> None:
    """Refuse a graph that does anything but arithmetic on tensors of fixed shapes."""
    graph = model.graph
    if model.functions or model.training_info or graph.sparse_initializer:
        raise RefusalError("the server's graph has functions, or other parts that are not allowed")
    if any(tensor.external_data or any(tensor.data_location) for tensor in graph.initializer):
        raise RefusalError("the server's graph refers to external data")
    # An empty name is an input that was left out. An input or a node may override an initializer.
    constants = {tensor.name for tensor in graph.initializer} | {b""}
    constants -= {value.name for value in graph.input}
    constants -= {name for node in graph.node for name in node.output if name}
    for node in graph.node:
        name = repr(node.op_type.decode(errors="replace")[:40])
        if node.domain or node.op_type not in ARITHMETIC + RESHAPING:
            raise RefusalError(f"the server's graph has the operator {name}, which is not allowed")
        if any(attribute.ListFields() for attribute in node.attribute):
            raise RefusalError(f"the server's graph has a tensor or a graph inside {name}")
        if node.op_type in RESHAPING and not constants.issuperset(node.input[1:]):
            raise RefusalError(f"in the server's graph, the shape of {name} depends on data")
