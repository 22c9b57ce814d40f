"""A CUDA device to rehearse on: the CPU's arithmetic, under CUDA's rules.

Each storage is tagged with whether it would be on the GPU. Mixing the two kinds in a kernel, giving
one to numpy and using a CPU generator for one all fail, as they would there. Autocast follows
CUDA's list of operations. Nothing is learnt of speed, memory, or kernels that CUDA lacks.
"""

import threading
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from fednews.server.hardware import Hardware

CUDA = torch.device("cuda", 0)
CPU = torch.device("cpu")
aten = torch.ops.aten
# These take the indices of a GPU tensor from either device.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
BETWEEN_DEVICES = {aten.copy_, aten._has_compatible_shallow_copy_type}
# CUDA's autocast runs these in fp32, and the CPU's does not (ATen/autocast_mode.h).
IN_FP32 = {
    *("softmax", "log_softmax", "logsumexp", "softplus", "sum", "cumsum", "prod", "cumprod"),
    *("norm", "layer_norm", "group_norm", "cosine_similarity", "reciprocal", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "__pow__", "__rpow__"),
}


class PretendGpu:
    """What is on the device, and what has been done with it."""

    def __init__(self):
        self.kernels = Counter()  # that ran on the device, by the type of their first tensor
        self.is_started = False
        self._storages = weakref.WeakSet()
        self.call = threading.local()  # `is_on_gpu` says where the present call makes its tensors

    def holds(self, tensor):
        storage = _storage(tensor)
        return storage is not None and storage in self._storages

    def place(self, result, on_gpu=True):
        for tensor in _tensors(result):
            if (storage := _storage(tensor)) is not None:
                (self._storages.add if on_gpu else self._storages.discard)(storage)
        self.is_started |= on_gpu
        return result

    def start(self, *_):
        self.is_started = True


class Kernels(TorchDispatchMode):
    """Checks each kernel's arguments, and puts its results where they are."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        gpu, given = self.gpu, _tensors(args, kwargs)
        there = [tensor for tensor in given if gpu.holds(tensor)]
        is_gpu_kernel = bool(there) and op.overloadpacket not in BETWEEN_DEVICES
        if is_gpu_kernel:
            is_indexing = op.overloadpacket in INDEXING and gpu.holds(args[0])
            allowed = {id(each) for each in [*there, *(_tensors(args[1]) if is_indexing else [])]}
            if any(tensor.dim() and id(tensor) not in allowed for tensor in given):
                raise RuntimeError(f"{op} was given tensors on both cuda and cpu")
            gpu.kernels[there[0].dtype] += 1
        result = op(*args, **(kwargs or {}))
        is_new = not given or op is aten.lift_fresh.default
        if is_gpu_kernel or (is_new and getattr(gpu.call, "is_on_gpu", False)):
            gpu.place(result)
        return result


class Calls(TorchFunctionMode):
    """Answers questions about devices, and turns requests for CUDA into tags."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, name, kwargs = self.gpu, getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            attribute = getattr(function.__self__, "__name__", "")
            is_answered = attribute in answers and gpu.holds(args[0])
            return answers[attribute] if is_answered else function(*args)
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and gpu.holds(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        target = self._target(name, args, kwargs)
        if target is None:
            on_gpu = any(map(gpu.holds, _tensors(args, kwargs)))
        else:
            on_gpu = target.type == "cuda"
        if on_gpu and kwargs.get("generator") is not None:
            raise RuntimeError(f"{name} on cuda was given a generator of the CPU")
        if name == "to":
            args = [CPU if _is_device(each) else each for each in args]
        if on_gpu and kwargs.get("device") is not None:
            kwargs["device"] = CPU
        if on_gpu and name in IN_FP32 and torch.is_autocast_enabled("cpu"):
            args = [_widened(each) for each in args]
        return self._run(function, name, args, kwargs, on_gpu, is_move=target is not None)

    def _target(self, name, args, kwargs):
        """Return the device that the call asks for, if it names one."""
        asked = {"cpu": CPU, "cuda": CUDA}.get(name, kwargs.get("device"))
        if name == "to" and len(args) > 1:
            if isinstance(args[1], Tensor):
                asked = CUDA if self.gpu.holds(args[1]) else CPU
            elif _is_device(args[1]):
                asked = args[1]
        return None if asked is None else torch.device(asked)

    def _run(self, function, name, args, kwargs, on_gpu, is_move):
        gpu = self.gpu
        if name in ("tolist", "__deepcopy__"):  # neither works under a dispatch mode
            with _disable_current_modes():
                return gpu.place(function(*args, **kwargs), on_gpu)
        before = getattr(gpu.call, "is_on_gpu", False)
        gpu.call.is_on_gpu = on_gpu
        try:
            result = function(*args, **kwargs)
            if is_move and isinstance(result, Tensor) and gpu.holds(result) != on_gpu:
                result = gpu.place(result.clone(), on_gpu)
            return result
        finally:
            gpu.call.is_on_gpu = before


@contextmanager
def pretend_gpu():
    """Yield a bf16 card, which fednews finds in every thread that starts meanwhile."""
    gpu = PretendGpu()
    choose, run_thread = Hardware.choose, threading.Thread.run

    def choose_with_card(device="auto", precision="auto"):
        with mock.patch("torch.cuda.is_available", return_value=True):
            return choose(device, precision)

    def run_with_card(thread):
        with Calls(gpu), Kernels(gpu):
            run_thread(thread)

    def starting(answer):
        return lambda *_, **__: gpu.start() or answer

    replacements = {
        "fednews.server.hardware.Hardware.choose": choose_with_card,
        "fednews.server.hardware.Hardware.autocast": _autocast,
        "threading.Thread.run": run_with_card,
        "torch.cuda.device_count": lambda: 1,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.cuda._lazy_init": gpu.start,
        "torch.cuda.is_bf16_supported": starting(True),
        "torch.cuda.get_rng_state": starting(None),
        "torch.cuda.set_rng_state": starting(None),
        "torch.cuda.synchronize": starting(None),
        "torch.cuda.memory_reserved": starting(0),
        "torch.cuda.memory_allocated": starting(0),
        "torch.cuda.mem_get_info": starting((8 * 10**9, 8 * 10**9)),
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(name, replacement))
        stack.enter_context(Calls(gpu))
        stack.enter_context(Kernels(gpu))
        yield gpu


def _autocast(hardware):
    return torch.autocast("cpu", torch.bfloat16, enabled=hardware.bf16)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _storage(tensor):
    """A tensor that is only being traced has none."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        try:
            return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
        except (NotImplementedError, RuntimeError):
            return None


def _is_device(value):
    is_named = isinstance(value, str) and value.partition(":")[0] in ("cuda", "cpu")
    return is_named or isinstance(value, torch.device)


def _widened(value):
    is_narrow = isinstance(value, Tensor) and value.dtype == torch.bfloat16
    return value.float() if is_narrow else value
