"""A call of one of `np.linalg`'s gufuncs on a stack, as the planner sees it."""

import math
from typing import NamedTuple

import numpy as np

from .call import Array, Call
from .linalg import GUFUNCS, Gufunc


class Factorization(NamedTuple):
    """A gufunc on a stack. The arrays are those of one matrix."""

    name: str
    inputs: tuple[Array, ...]
    results: tuple[Array, ...]
    max_count: int  # of matrices: the upper bound of a bucket

    @property
    def gufunc(self) -> Gufunc:
        return GUFUNCS[self.name]

    @property
    def is_complex(self) -> bool:
        return any(x.dtype.kind == "c" for x in self.inputs)

    @property
    def overwrites_input(self) -> bool:
        return self.name == "qr_r_raw"

    @property
    def max_elements(self) -> int:
        return max(math.prod(x.shape) for x in (*self.inputs, *self.results))


def factorization_of(call: Call) -> Factorization | None:
    """None unless it is a call that `np.linalg` would make, and that NumPy would find right."""
    _, name, signature = call.spec
    inputs = tuple(Array(x.dtype, x.shape[1:], x.strides[1:]) for x in call.inputs)
    gufunc, (m, n), others = GUFUNCS[name], inputs[0].shape, [x.shape for x in inputs[1:]]
    kind = "D" if any(x.dtype.kind == "c" for x in inputs) else "d"
    codes = [kind if x == "k" else "d" for x in gufunc.results]
    if signature != f"{kind * len(inputs)}->{''.join(codes)}" or any(0 in x.shape for x in inputs):
        return None
    if (gufunc.is_square and m != n) or any(x[0] != min(m, n) for x in others):
        return None
    if gufunc.method == "qr" and inputs[0].dtype != np.dtype(kind):
        return None
    if name == "qr_complete" and m < n:
        return None
    results = map(_dense, codes, gufunc.shapes(m, n, *others))
    return Factorization(name, inputs, tuple(results), call.inputs[0].shape[0])


def _dense(code: str, shape: tuple[int, ...]) -> Array:
    strides = (np.dtype(code).itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return Array(np.dtype(code), shape, tuple(strides))
