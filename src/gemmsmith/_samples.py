"""Made-up operands, for timing and explaining a call that has no arrays of its own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import _runtime
from ._call import Array, DType
from ._dtypes import kind_of
from ._shapes import Shape, Sizes, parse_dtype
from ._views import conj

# Prime, so that no two rows of a usual matrix are alike.
_DISTINCT_VALUES = 100_003
_MAX_BYTES = 2**62


class Sample(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    out: np.ndarray


def random_values(count: int, dtype: DType, seed: int = 0) -> np.ndarray:
    """Between -1 and 1; integers are small, as most are in practice."""
    generator = np.random.default_rng(seed)
    drawn, kind = min(count, _DISTINCT_VALUES), kind_of(dtype)
    values: np.ndarray
    if kind in "biu":
        values = generator.integers(-50 * (kind == "i"), 2 if kind == "b" else 50, drawn)
    elif kind == "c":
        values = generator.uniform(-1, 1, 2 * drawn).view(np.complex128)
    else:
        values = generator.uniform(-1, 1, drawn)
    # Repeating them is many times quicker than drawing more.
    result = np.empty(count, dtype)
    result[:drawn] = values
    for start in range(drawn, count, _DISTINCT_VALUES):
        result[start : start + drawn] = result[: min(drawn, count - start)]
    return result


def random_like(array: Array, seed: int = 0) -> np.ndarray:
    """Fresh memory with the same shape and strides."""
    reaches = [max(size - 1, 0) * step for size, step in zip(*array[1:3], strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + array.dtype.itemsize, np.uint8)
    start = -sum(reach for reach in reaches if reach < 0)
    result = np.ndarray(array.shape, array.dtype, memory.data, start, array.strides)
    stored = result[(*(slice(None if step else 1) for step in array.strides), ...)]
    stored[...] = random_values(stored.size, array.dtype, seed).reshape(stored.shape)
    return result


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
