"""One computation on one set of operands, as each library's users would write it."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._api.tuning.timing import Timed
from ..._core.dtypes import kind_of
from ..._interop.views import View
from ..._runtime import add, einsum
from ..einsum_shapes import EinsumShape
from ..samples import Sample, einsum_sample, sample
from ..shapes import Shape
from .peers import tensor, torch

# Nobody preallocates a result when every array is this small.
_SMALL_ELEMENTS = 4096
# Beyond these, np.einsum without a path cannot win, or cannot run.
_MAX_PLAIN_TERMS, _MAX_PLAIN_OPERANDS = 10**8, 31


class Contest(NamedTuple):
    """A peer may have several spellings, and is timed by its quickest."""

    ours: Timed
    numpy: list[Timed]  # the first gives the expected result
    torch: Callable[[], list[Timed]]  # called only if PyTorch is installed
    untransposed: Timed | None = None  # ours on the same memory, with every operand row-major
    in_double: Timed | None = None  # the result, computed more precisely


def contest_for(shape: Shape) -> Contest:
    given = sample(shape)
    return contest_on(shape, given, target_for(shape, given))


def target_for(shape: Shape, given: Sample) -> np.ndarray | None:
    _, inputs, out = given
    is_small = all(np.prod(x.shape) <= _SMALL_ELEMENTS for x in (*inputs, out))
    has_result_layout = len(shape.layout) > len(inputs)
    return None if is_small and not has_result_layout else out


def contest_on(shape: Shape, given: Sample, target: np.ndarray | None) -> Contest:
    """`target` is where results go; with None, each call allocates its own."""
    function, inputs, _ = given
    if shape.function == "gram":
        return Contest(
            partial(function, *inputs, out=target),
            [partial(_numpy_gram, *inputs)],
            partial(_torch_gram, *inputs),
            in_double=partial(_in_double, _numpy_gram, inputs),
        )
    ours = partial(function, *inputs) if target is None else partial(function, *inputs, target)
    is_transposed_sum = shape.function == "add" and shape.layout != "NN"
    return Contest(
        ours,
        _numpy_spellings(shape.function, inputs, target),
        partial(_torch_spellings, shape.function, inputs, target),
        _untransposed(given) if is_transposed_sum else None,
        partial(_in_double, getattr(np, shape.function), inputs),
    )


def einsum_contest(shape: EinsumShape) -> Contest:
    operands, out = einsum_sample(shape)
    text, dtype = shape.subscripts, operands[0].dtype
    # Under NumPy's default limit on intermediates, a path can take hours.
    path, _ = np.einsum_path(text, *map(np.asarray, operands), optimize=("greedy", 2**62))

    def by_numpy(optimize: Any) -> Timed:
        if _is_half(operands[0]):
            run = partial(np.einsum, text, optimize=optimize)
            return lambda: run(*map(_widened, operands)).astype(
                dtype, order="C" if out is not None else "K"
            )
        if any(isinstance(x, View) for x in operands):  # conjugates into a copy
            return lambda: np.einsum(text, *map(np.asarray, operands), out=out, optimize=optimize)
        return partial(np.einsum, text, *operands, out=out, optimize=optimize)

    def by_torch() -> list[Timed]:
        call = partial(torch().einsum, text, *map(tensor, operands))
        target = None if out is None else tensor(out)
        return [call if target is None else lambda: target.copy_(call())]

    terms = math.prod(length for _, length in shape.lengths)
    is_small = terms <= _MAX_PLAIN_TERMS and len(operands) <= _MAX_PLAIN_OPERANDS
    return Contest(
        partial(einsum, text, *operands, out=out),
        [by_numpy(path), *[by_numpy(False)] * is_small],
        by_torch,
        in_double=partial(_in_double, partial(np.einsum, text, optimize=path), operands),
    )


def _in_double(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    return function(*(np.asarray(x, np.promote_types(x.dtype, np.float64)) for x in inputs))


def _numpy_spellings(name: str, inputs: tuple[Any, ...], out: np.ndarray | None) -> list[Timed]:
    a, b = inputs
    ufunc = getattr(np, name)
    if name == "matmul" and _is_half(a):
        return [lambda: (_widened(a) @ _widened(b)).astype(a.dtype)]
    if isinstance(a, View) or isinstance(b, View):
        return [lambda: ufunc(np.asarray(a), np.asarray(b), out)]  # conjugates into a copy
    if out is not None:
        return [partial(ufunc, a, b, out)]
    has_dot = name == "matmul" and max(a.ndim, b.ndim) <= 2
    return [partial(getattr(operator, name), a, b), *[partial(a.dot, b)] * has_dot]


def _torch_spellings(name: str, inputs: tuple[Any, ...], out: np.ndarray | None) -> list[Timed]:
    call = partial(getattr(torch(), name), *map(tensor, inputs))
    return [call if out is None else partial(call, out=tensor(out))]


def _numpy_gram(a: Any) -> Any:
    x = _widened(a) if _is_half(a) else np.asarray(a)
    return ((x.conj() if x.dtype.kind == "c" else x).mT @ x).astype(a.dtype, copy=False)


def _torch_gram(a: Any) -> list[Timed]:
    return [partial(torch().matmul, tensor(a).mH, tensor(a))]


def _is_half(x: Any) -> bool:
    return kind_of(x.dtype) == "f" and x.dtype.itemsize == 2


def _widened(x: Any) -> np.ndarray:
    """NumPy multiplies halves in a plain loop, so its users go through float32."""
    return np.asarray(x, np.float32)


def _untransposed(given: Sample) -> Timed:
    arrays = (x._array if isinstance(x, View) else x for x in (*given.inputs, given.out))
    return partial(add, *(x.ravel("K").reshape(x.shape) for x in arrays))
