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
from .shapes import Shape, Sizes, parse_dtype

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
    dtype = parse_dtype(shape.dtype)
    function = getattr(_runtime, shape.function)
    sizes = [shape.a, shape.b] if shape.b else [shape.a]
    letters, result_letter = shape.layout[: len(sizes)], shape.layout[len(sizes) :] or "N"

    def made(sizes: Sizes, letter: str, seed: int) -> np.ndarray:
        is_transposed = letter != "N" and len(sizes) > 1
        stored = (*sizes[:-2], sizes[-1], sizes[-2]) if is_transposed else sizes
        if math.prod(max(size, 1) for size in stored) * dtype.itemsize > _MAX_BYTES:
            raise ValueError(f"{shape}: an operand of shape {sizes} is too big for an array")
        if is_hollow:
            steps = [dtype.itemsize * math.prod(stored[i + 1 :]) for i in range(len(stored))]
            array = hollow_like(Array(dtype, stored, tuple(steps)))
        else:
            array = random_values(math.prod(stored), dtype, seed).reshape(stored)
        return array.mT if is_transposed else array

    out = made(shape.result(), result_letter, len(sizes))
    arrays = map(made, sizes, letters, range(len(sizes)))
    inputs = (conj(x) if letter == "C" else x for x, letter in zip(arrays, letters, strict=True))
    return Sample(function, tuple(inputs), out)
