"""What each function should return, worked out by NumPy in a wider type."""

import functools
import math

import numpy as np

import gemmsmith as gs

from .operands import BFLOAT16

SMOOTH_ACTIVATIONS = ["gelu", "gelu_erf", "silu", "sigmoid", "tanh"]


def _arrays(args, kwargs):
    given = [*args, *(kwargs.get(name) for name in ("c", "bias", "weights"))]
    return [np.asarray(x) for x in given if x is not None and not isinstance(x, str)]


def result_type(*args, **kwargs):
    if kwargs.get("dtype") is not None:
        return np.dtype(kwargs["dtype"])
    dtypes = [x.dtype for x in _arrays(args, kwargs)]
    try:
        return np.result_type(*dtypes)
    except TypeError:  # for some mixtures with bfloat16, which np.add takes as float32
        return np.result_type(*("float32" if x.name == "bfloat16" else x for x in dtypes))


def _evaluate(function, args, kwargs, widen):
    a, b = (*args, None)[:2]
    alpha, beta = kwargs.get("alpha", 1), -1 if function is gs.subtract else kwargs.get("beta", 1)

    def scaled(scalar, *factors):
        arrays = [np.zeros_like(widen(x)) if scalar == 0 else widen(x) for x in factors]
        return widen(scalar) * functools.reduce(np.matmul, arrays)

    if function is gs.einsum:
        return np.einsum(a, *map(widen, args[1:]))
    if function is gs.tensordot:
        return np.tensordot(widen(a), widen(b), kwargs["axes"])
    if function is gs.gram:
        weights = kwargs.get("weights")
        weighted = widen(a) if weights is None else widen(a) * widen(weights)[..., None]
        total, addend = scaled(alpha, widen(a).conj().mT, weighted), kwargs.get("c")
    elif function in (gs.matmul, gs.gemm):
        total, addend = scaled(alpha, a, b), kwargs.get("c")
    else:
        total, addend = scaled(alpha, a), b
    if addend is not None:
        total = total + scaled(beta, addend)
    return total if kwargs.get("bias") is None else total + widen(kwargs["bias"])


def activated(x, activation):
    if activation == "gelu":
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    if activation == "gelu_erf":
        return x / 2 * np.vectorize(math.erfc, [float])(-x / math.sqrt(2))
    if activation in ("silu", "sigmoid"):
        return (x if activation == "silu" else 1) / (1 + np.exp(-x))
    if activation == "tanh":
        return np.tanh(x)
    return np.maximum(x, 0) if activation == "relu" else x


def expected(function, *args, **kwargs):
    """Exact for integers, and for floats that hold small whole numbers."""
    # einsum alone lets the type of `out` take part.
    dtype = result_type(*args, kwargs.get("out") if function is gs.einsum else None, **kwargs)
    wide = {"c": np.complex128, "f": np.float64, "V": np.float64}.get(dtype.kind, np.int64)
    with np.errstate(all="ignore"):
        total = _evaluate(function, args, kwargs, lambda x: np.asarray(x).astype(wide))
        total = np.asarray(activated(total, kwargs.get("activation"))).astype(dtype)
        out = kwargs.get("out")
        return total if out is None else np.broadcast_to(total, out.shape).astype(out.dtype)


def assert_same(actual, wanted):
    """The same shape, dtype and values; NaN equals NaN."""
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    if actual.dtype == bool:
        actual = actual.view(np.uint8)  # true must be stored as 1
    elif actual.dtype == BFLOAT16:
        actual, wanted = actual.astype(np.float32), wanted.astype(np.float32)
    if not np.array_equal(actual, wanted):
        np.testing.assert_array_equal(actual.real, wanted.real)
        np.testing.assert_array_equal(actual.imag, wanted.imag)


def assert_same_bits(actual, wanted):
    assert_same(actual, wanted)
    has_same_bits = actual.tobytes() == wanted.tobytes()
    assert has_same_bits, "equal values, but another sign of zero or NaN"


def accuracy_check(function, *args, **kwargs):
    """A function that asserts the promised error bound of a floating-point result."""
    dtype = result_type(*args, **kwargs)
    accumulator = np.finfo(np.float32 if dtype.itemsize == 2 else dtype)
    wide = np.longdouble if accumulator.bits == 64 else np.float64
    wide = np.result_type(wide, np.complex64) if dtype.kind == "c" else wide
    exact = _evaluate(function, args, kwargs, lambda x: np.asarray(x).astype(wide))
    size = _evaluate(function, args, kwargs, lambda x: abs(np.asarray(x).astype(np.complex128)))
    is_product = function in (gs.matmul, gs.gemm, gs.gram)
    k = np.shape(args[0])[-2 if function is gs.gram else -1] if is_product else 0
    bound = (k + 8) * accumulator.eps * size
    if dtype.itemsize == 2:
        half_ulp, half_least = (2.0**-8, 0) if dtype == BFLOAT16 else (2.0**-11, 2.0**-25)
        bound = bound + np.maximum(half_ulp * (abs(exact) + bound), half_least)

    def check(result):
        assert (result.shape, result.dtype) == (np.shape(exact), dtype)
        excess = np.max(abs(result.astype(wide) - exact) - bound, initial=0)
        assert excess <= 0

    return check
