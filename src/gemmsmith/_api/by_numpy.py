"""Long double and object arrays, the only arithmetic that is handed to NumPy."""

from typing import Any

import numpy as np

from .._core.call import Activation, Arguments, DType, Function, Scale
from .._core.problem import Problem

_TAIL_TERMS = 300


def run_by_numpy(problem: Problem, raw: tuple[Any, ...], _plan: object) -> Any:
    arguments = Arguments(*raw)
    with np.errstate(all="ignore"):
        total = _evaluate(problem, arguments)
        out = (
            np.empty(problem.result.shape, problem.dtype)
            if arguments.out is None
            else arguments.out
        )
        out[...] = total
    return out if out.ndim or arguments.out is not None else out[()]


def _evaluate(problem: Problem, arguments: Arguments) -> np.ndarray:
    dtype = problem.dtype
    a, b, c, bias, weights = (
        None if x is None else np.asarray(x).astype(dtype, copy=False)
        for x in arguments.operands[:-1]
    )
    is_sum = arguments.function >= Function.GEAM
    terms: list[tuple[Any, Scale, Any]] = []
    if problem.a:
        assert a is not None
        first = a if is_sum else _gram(a, weights) if b is None else np.matmul(a, b)
        terms.append((first, problem.alpha, arguments.alpha))
    if problem.c:
        terms.append((b if is_sum else c, problem.beta, arguments.beta))
    if problem.bias:
        terms.append((bias, Scale.ONE, 1))
    return np.asarray(_activated(problem.activation, _sum(terms, dtype), dtype), dtype)


def _activated(activation: Activation, x: Any, dtype: DType) -> Any:
    match activation:
        case Activation.RELU:
            return np.maximum(x, 0)
        case Activation.GELU:
            cubic = x + dtype.type("0.044715") * x**3
            return x / (1 + np.exp(-np.sqrt(2 / np.arctan(dtype.type(1))) * cubic))
        case Activation.GELU_ERF:
            tail = _normal_tail(np.abs(np.asarray(x, np.longdouble)))
            return np.where(tail == 0, np.maximum(x, 0), x * np.where(x < 0, tail, 1 - tail))
        case Activation.SILU:
            return np.where(x == -np.inf, 0, x / (1 + np.exp(-np.asarray(x, dtype))))
        case Activation.SIGMOID:
            return 1 / (1 + np.exp(-np.asarray(x, dtype)))
        case Activation.TANH:
            return np.tanh(np.asarray(x, dtype))
    return x


def _normal_tail(x: np.ndarray) -> Any:
    """NumPy has no erfc. A series serves near zero, and Laplace's continued fraction beyond."""
    series, fraction = x, x
    for i in range(_TAIL_TERMS, 0, -1):
        series, fraction = x + series * x * x / (2 * i + 1), x + i / fraction
    density = np.exp(-x * x / 2) / np.sqrt(8 * np.arctan(np.longdouble(1)))
    return np.where(x < 1.5, 0.5 - density * series, density / fraction)


def _sum(terms: list[tuple[Any, Scale, Any]], dtype: DType) -> Any:
    """Dates and sets can be subtracted but not negated, so a term is negated only if it must be."""
    if len(terms) > 1 and terms[0][1] is Scale.MINUS_ONE:
        terms = [terms[1], terms[0], *terms[2:]]
    total = _scaled(*terms[0], dtype) if terms else 0
    for x, scale, scalar in terms[1:]:
        total = total - x if scale is Scale.MINUS_ONE else total + _scaled(x, scale, scalar, dtype)
    return total


def _scaled(x: Any, scale: Scale, scalar: Any, dtype: DType) -> Any:
    if scale is Scale.ONE:
        return x
    return -x if scale is Scale.MINUS_ONE else np.asarray(scalar, dtype) * x


def _gram(a: Any, weights: Any) -> Any:
    full = a.mT.conj() @ (a if weights is None else a * weights[..., None])
    if full.dtype.kind == "c":
        np.einsum("...ii->...i", full).imag = 0
    return np.where(np.tri(a.shape[-1], dtype=bool), full, full.mT.conj())
