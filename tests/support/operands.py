"""Seeded arrays of every dtype, in every layout."""

import ml_dtypes
import numpy as np

from .seeds import generator

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
BLAS_TYPES = [np.dtype(code) for code in "fdFD"]
HALVES = [np.dtype("float16"), BFLOAT16]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [*BLAS_TYPES, *HALVES, *INTEGERS, np.dtype(bool)]
EACH_SIZE = [np.dtype(x) for x in ("int8", "float16", "float32", "int64", "complex128")]
LAYOUTS = [
    *("rows", "columns", "padded", "padded_columns"),
    *("strided", "reversed", "unaligned", "swapped"),
]


def _drawn(draw, dtype):
    random = generator()
    values = draw(random) + 1j * draw(random) if np.dtype(dtype).kind == "c" else draw(random)
    return np.asarray(values).astype(dtype)


def whole(shape, dtype="float64"):
    """Small whole numbers, for which every order of summation gives the same result."""
    if np.dtype(dtype).kind == "b":
        # Sparse, or every product would be all true.
        density = 0.8 / max(np.max(shape, initial=2), 2) ** 0.5
        return _drawn(lambda random: random.random(shape) < density, dtype)
    least = 0 if np.dtype(dtype).kind == "u" else -3
    return _drawn(lambda random: random.integers(least, 4, shape), dtype)


def noise(shape, dtype="float64"):
    """Floats whose sums round, or integers from the type's whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return whole(shape, dtype)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return _drawn(lambda random: random.integers(least, most, shape, dtype, True), dtype)
    return _drawn(lambda random: random.standard_normal(shape), dtype)


def poison(shape, dtype="float64"):
    """Every bit set: NaN in each floating-point type."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return np.full(size, 0xFF, np.uint8).view(dtype).reshape(shape)


def shifted(x, offset):
    """A row-major copy that starts `offset` bytes into a cache line."""
    memory = poison(x.nbytes + 128, np.uint8)
    copy = np.ndarray(x.shape, x.dtype, memory, -memory.ctypes.data % 64 + offset)
    copy[...] = x
    return copy


def laid_out(x, layout):
    """A copy of `x` in one of LAYOUTS, with poison in any gaps."""
    if layout == "unaligned":
        return shifted(x, 1)
    if layout == "swapped" and x.dtype != BFLOAT16:
        return x.astype(x.dtype.newbyteorder())
    if layout in ("rows", "swapped") or x.ndim == 0:
        return x.copy()
    if layout == "columns":
        return x.mT.copy().mT if x.ndim > 1 else x.copy()
    if layout == "padded_columns" and x.ndim > 1:
        return laid_out(x.mT, "padded").mT
    if layout.startswith("padded"):
        copy = poison((*x.shape[:-1], x.shape[-1] + 3), x.dtype)[..., :-3]
    else:
        step = {"strided": 2, "reversed": -1}[layout]
        spread = poison([abs(step) * size for size in x.shape], x.dtype)
        copy = spread[(slice(None, None, step),) * x.ndim]
    copy[...] = x
    return copy


def full_scale(x):
    """Whole numbers whose columns each reach 127 both ways, so that int8 holds them exactly."""
    x = np.array(x)
    x[:1], x[1:2] = 127, -127
    return x
