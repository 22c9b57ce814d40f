"""A real CUDA device, watched so that the tests of the pretend one can run on it."""

from collections import Counter

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class RealGpu(TorchDispatchMode):
    """Counts the kernels that this thread runs on the device, by their first tensor's type."""

    def __init__(self):
        super().__init__()
        self.kernels = Counter()

    @property
    def is_started(self):
        return bool(self.kernels)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        there = [each for each in args if isinstance(each, Tensor) and each.is_cuda]
        if there:
            self.kernels[there[0].dtype] += 1
        return op(*args, **(kwargs or {}))
