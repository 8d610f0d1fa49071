"""Linear layers that keep a packed copy of their weights, for use without gradients."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _runtime
from .._interop.packed import Packed, pack, quantize
from .._interop.tensors import as_array
from ._functions import is_transformed, linear
from ._threads import on_torch_threads

PACKERS: dict[str | None, Callable[[Tensor], Packed]] = {
    None: pack,
    "bfloat16": lambda matrix: pack(matrix.to(torch.bfloat16)),
    "int8-weights": quantize,
    "int8": functools.partial(quantize, activations=True),
}
ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu_erf": torch.nn.functional.gelu,
    "gelu": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_PLAIN = Tensor, torch.nn.Parameter
_SAMPLES = 8


class _Copy:
    """Packed weights, and what it takes to see that they have gone stale."""

    def __init__(self, weight: Tensor, matrix: Tensor, precision: str | None) -> None:
        self.packed = PACKERS[precision](matrix)
        self._is_counted = not weight.is_inference()
        self._marks = self._marks_of(weight)
        # A write through `.data` is not counted, so a few elements along the diagonal are watched.
        # This view also keeps the memory, so that other weights cannot get the same address.
        array = as_array(weight.detach())
        count = min(_SAMPLES, *array.shape)
        pairs = zip(array.shape, array.strides, strict=True)
        step = sum((size - 1) // max(count - 1, 1) * stride for size, stride in pairs)
        self._watched = np.lib.stride_tricks.as_strided(array, (count,), (step,))
        self._seen = self._watched.tobytes()

    def _marks_of(self, weight: Tensor) -> tuple[Any, ...]:
        version = self._is_counted and not weight.is_inference() and weight._version
        return weight.data_ptr(), version, weight.shape, weight.stride()

    def is_of(self, weight: Tensor) -> bool:
        return self._marks_of(weight) == self._marks and self._watched.tobytes() == self._seen


class Layer(torch.nn.Module):
    """What `convert` adds to a layer's own class."""

    precision: str | None = None
    activation: str | None = None
    _copy: _Copy | None = None

    def by_outputs(self, weight: Tensor) -> Tensor:
        """The weights with a row for each output."""
        return weight

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not _suits_kernels(input, weight):
            product = torch.nn.functional.linear(input, self.by_outputs(weight), bias)
        elif torch.compiler.is_compiling() or is_transformed() or _records(input, weight, bias):
            product = linear(input, self.by_outputs(weight), bias)
        else:
            copy = self._copy
            if copy is None or not copy.is_of(weight):
                matrix = self.by_outputs(weight.detach()).t()
                copy = self._copy = _Copy(weight, matrix, self.precision)
            result = on_torch_threads(
                _runtime.gemm, input, copy.packed, bias=bias, activation=self.activation
            )
            return result if result.dtype is input.dtype else result.to(input.dtype)
        return ACTIVATIONS[self.activation](product)

    def extra_repr(self) -> str:
        own = f"precision={self.precision!r}, activation={self.activation!r}"
        return ", ".join(filter(None, [super().extra_repr(), own]))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return state | {"_copy": None}


class Linear(Layer, torch.nn.Linear):
    pass


def _suits_kernels(x: Tensor, weight: Tensor) -> bool:
    """Otherwise PyTorch does the work, or says what is wrong."""
    is_plain = torch.compiler.is_compiling() or (
        type(x) in _PLAIN and type(weight) in _PLAIN and not torch._C._get_tracing_state()
    )
    return bool(
        is_plain
        and x.is_cpu
        and weight.is_cpu
        and x.dtype is weight.dtype
        and x.dtype in _FLOATS
        and x.layout is weight.layout is torch.strided
        and not x.is_nested
        and not torch.is_autocast_enabled("cpu")
    )


def _records(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
