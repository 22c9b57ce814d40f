"""Where tensors live, and in what precision products are taken."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch

from fednews.shared.errors import InputError


@dataclass(frozen=True)
class Hardware:
    """The torch device to compute on, and whether products are taken in bfloat16."""

    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """Return the hardware that these settings ask for. "auto" takes the fastest there is."""
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, not {device!r}")
        cuda = device != "cpu" and torch.cuda.is_available()
        if device == "cuda" and not cuda:
            raise InputError("device is cuda, but torch sees no CUDA device")
        # Emulated bf16 is many times slower than fp32.
        if cuda:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        bf16 = native if precision == "auto" else precision == "bf16"
        return cls(device=torch.device("cuda" if cuda else "cpu"), bf16=bf16)

    @property
    def precision(self) -> str:
        """The precision of products, as the settings spell it."""
        return "bf16" if self.bf16 else "fp32"

    @property
    def dtype(self) -> torch.dtype:
        """The precision of products, as a torch type."""
        return torch.bfloat16 if self.bf16 else torch.float32

    @contextmanager
    def quick_fp32(self) -> Iterator[None]:
        """Give a CPU's fp32 products to oneDNN, which on AMD's is twice as fast as MKL.

        Sums and results stay in fp32. A CPU with AMX rounds the factors to bf16.
        """
        backend = cast(Any, torch.backends.mkldnn).matmul
        before = backend.fp32_precision
        if self.bf16 and self.device.type == "cpu":
            backend.fp32_precision = "bf16"
        try:
            yield
        finally:
            backend.fp32_precision = before

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context in which torch takes products in this precision."""
        return torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext()
