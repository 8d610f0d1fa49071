"""Arrays of ordinary values to time calls on."""

import numpy as np

from ..._core.call import Array, DType
from ..._core.dtypes import kind_of

# Prime, so that no two rows of a usual matrix are alike.
DISTINCT_VALUES = 100_003


def random_values(count: int, dtype: DType, seed: int = 0) -> np.ndarray:
    """Between -1 and 1; integers are small, as most are in practice."""
    generator = np.random.default_rng(seed)
    drawn, kind = min(count, DISTINCT_VALUES), kind_of(dtype)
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
    for start in range(drawn, count, DISTINCT_VALUES):
        result[start : start + drawn] = result[: min(drawn, count - start)]
    return result


def random_like(array: Array, seed: int = 0) -> np.ndarray:
    """Fresh memory with the same shape and strides."""
    low, high = array.span
    memory = np.empty(high - low, np.uint8)
    result = np.ndarray(array.shape, array.dtype, memory.data, -low, array.strides)
    stored = result[(*(slice(None if step else 1) for step in array.strides), ...)]
    stored[...] = random_values(stored.size, array.dtype, seed).reshape(stored.shape)
    return result
