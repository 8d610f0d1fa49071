"""Made-up operands, for timing and explaining a call that has no arrays of its own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _runtime
from .._api.tuning.random_arrays import random_values
from .._core.call import Array
from .._interop.views import conj
from .einsum_shapes import EinsumShape
from .shapes import AnyShape, Shape
from .words import Sizes, parse_dtype

_MAX_BYTES = 2**62


class Sample(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    out: np.ndarray


def hollow_like(array: Array) -> np.ndarray:
    """Has no memory: it can be planned for, but must never be read."""
    element = np.empty(1, f"V{array.dtype.itemsize}")
    return as_strided(element, array.shape, array.strides).view(array.dtype)


def sample(shape: Shape, *, is_hollow: bool = False) -> Sample:
    count = len(shape.inputs)
    out = _made(shape, shape.result(), shape.layout[count:] or "N", count, is_hollow)
    return Sample(getattr(_runtime, shape.function), _inputs(shape, is_hollow), out)


def einsum_sample(
    shape: EinsumShape, *, is_hollow: bool = False
) -> tuple[tuple[Any, ...], np.ndarray | None]:
    """The operands and `out`. Only what would be a view gets one; the rest choose a layout."""
    count = len(shape.inputs)
    out = _made(shape, shape.result(), "N", count, is_hollow) if shape.is_view else None
    return _inputs(shape, is_hollow), out


def hollow_call(shape: AnyShape) -> tuple[Callable[..., Any], tuple[Any, ...], np.ndarray | None]:
    """A function, its arguments and `out`, to be planned but not run."""
    if isinstance(shape, Shape):
        return sample(shape, is_hollow=True)
    operands, out = einsum_sample(shape, is_hollow=True)
    return _runtime.einsum, (shape.subscripts, *operands), out


def _inputs(shape: AnyShape, is_hollow: bool) -> tuple[Any, ...]:
    inputs = []
    for seed, (sizes, letter) in enumerate(zip(shape.inputs, shape.layout, strict=False)):
        array = _made(shape, sizes, letter, seed, is_hollow)
        inputs.append(conj(array) if letter == "C" else array)
    return tuple(inputs)


def _made(shape: AnyShape, sizes: Sizes, letter: str, seed: int, is_hollow: bool) -> np.ndarray:
    dtype, axes = parse_dtype(shape.dtype), list(range(len(sizes)))
    if letter != "N":  # a contraction's operand is no stack of matrices, so all its axes turn
        first = -2 if isinstance(shape, Shape) else 0
        axes[first:] = axes[first:][::-1]
    stored = tuple(sizes[axis] for axis in axes)
    if math.prod(max(size, 1) for size in stored) * dtype.itemsize > _MAX_BYTES:
        raise ValueError(f"{shape}: an operand of shape {sizes} is too big for an array")
    if is_hollow:
        steps = [dtype.itemsize * math.prod(stored[i + 1 :]) for i in range(len(stored))]
        return hollow_like(Array(dtype, stored, tuple(steps))).transpose(axes)
    return random_values(math.prod(stored), dtype, seed).reshape(stored).transpose(axes)
