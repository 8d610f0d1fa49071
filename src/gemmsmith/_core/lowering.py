"""From a Call to a Problem: NumPy's rules for shapes and for the result's layout."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .call import CONJUGATED, PACKED, Array, Call, DType, Scale
from .dtypes import result_dtype
from .operands import BIAS, OUT, SLOT_NAMES, WEIGHTS, A, B, C
from .problem import Operand, Problem
from .storage import LEVELS, SCALES, storage_of

Shape = tuple[int, ...]


def lower(call: Call) -> Problem:
    """Raises ValueError or TypeError for a call that makes no sense."""
    dtype = result_dtype(call)
    if call.kind == "gram":
        return _gram(call, dtype)
    if call.kind in ("matmul", "gemm"):
        return _product(call, dtype)
    return _sum(call, dtype)


def _product(call: Call, dtype: DType) -> Problem:
    a, b = call.arrays[A], call.arrays[B]
    assert a and b
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    if not a.shape or not b.shape:
        raise ValueError(f"{call.kind}: operands need at least one dimension, but {shapes}")
    has_rows, has_cols = len(a.shape) > 1, len(b.shape) > 1
    left, right = _as_matrices(a, has_rows, True), _as_matrices(b, True, has_cols)
    (m, k), (depth, n) = left.shape[-2:], right.shape[-2:]
    if k != depth:
        raise ValueError(f"{call.kind}: inner dimensions {k} and {depth} differ: {shapes}")
    batch = _broadcast(left.shape[:-2], right.shape[:-2])
    if batch is None:
        raise ValueError(f"{call.kind}: the stacks do not broadcast: {shapes}")

    core = (m,) * has_rows + (n,) * has_cols
    result = _result(call, dtype, batch + core, len(core))
    batch = result.shape[: len(result.shape) - len(core)]

    def addend(slot: int) -> Operand | None:
        array = call.arrays[slot]
        if array is None:
            return None
        array = _as_matrices(_stretched(call, slot, array, result.shape), has_rows, has_cols)
        return _operand(slot, array, batch)

    c, bias = addend(C), addend(BIAS)
    if call.beta is Scale.ZERO:
        c = None
    x, y = _operand(A, left, batch), _operand(B, right, batch)
    is_symmetric = (
        call.a_is_b
        and m == n
        and (x.dtype, x.batch, x.row, x.col) == (y.dtype, y.batch, y.col, y.row)
        and not (c or bias or b.flags & PACKED or call.alpha is Scale.COMPLEX)
    )
    out = _operand(OUT, _as_matrices(result, has_rows, has_cols), batch)
    addends = _without_inputs(call, dtype, result, out, (batch, m, n))._replace(c=c, bias=bias)
    if k == 0 or call.alpha is Scale.ZERO:
        return addends
    problem = addends._replace(a=x, b=y, k=k, is_symmetric=is_symmetric)
    return _with_packed(problem, b) if b.flags & PACKED else problem


def _with_packed(problem: Problem, packed: Array) -> Problem:
    storage = storage_of(packed.dtype, packed.shape, packed.flags)
    b = problem.factors[1]._replace(storage=storage)
    if not storage.width:
        b = b._replace(row=storage.row * (problem.k > 1), col=storage.col * (problem.n > 1))
    if not storage.is_quantized:
        return problem._replace(b=b)
    scales = Operand(WEIGHTS, SCALES, b.batch, 0, SCALES.itemsize)
    return problem._replace(b=b._replace(dtype=LEVELS), weights=scales)


def _gram(call: Call, dtype: DType) -> Problem:
    a, weights = call.arrays[A], call.arrays[WEIGHTS]
    assert a
    if len(a.shape) < 2:
        raise ValueError(f"gram: a needs at least two dimensions, but has shape {a.shape}")
    k, n = a.shape[-2:]
    batch: Shape | None = a.shape[:-2]
    if weights:
        batch = _broadcast(a.shape[:-2], weights.shape[:-1]) if weights.shape[-1:] == (k,) else None
    if batch is None:
        assert weights
        raise ValueError(
            f"gram: weights of shape {weights.shape} do not give one weight "
            f"to each row of a, of shape {a.shape}"
        )
    result = _result(call, dtype, (*batch, n, n), 2)
    batch = result.shape[:-2]
    right = _operand(A, a, batch)
    left = right.T._replace(is_conjugated=a.dtype.kind == "c" and not right.is_conjugated)
    column = weights and _operand(WEIGHTS, _as_matrices(weights, True, False), batch)
    c = None
    if array := call.arrays[C]:
        array = _as_matrices(_stretched(call, C, array, result.shape), True, True)
        c = None if call.beta is Scale.ZERO else _operand(C, array, batch)
    out = _operand(OUT, result, batch)
    addends = _without_inputs(call, dtype, result, out, (batch, n, n))._replace(c=c)
    if k == 0 or call.alpha is Scale.ZERO:
        return addends
    is_hermitian = call.alpha is not Scale.COMPLEX and (
        c is None or (call.c_is_hermitian and call.beta is not Scale.COMPLEX)
    )
    if is_hermitian and c and c.dtype.kind == "c" and a.dtype.kind != "c":
        left = left._replace(is_conjugated=True)  # so that the other triangle is conjugated
    return addends._replace(
        a=left, b=right, weights=column, k=k, is_symmetric=is_hermitian, is_gram=is_hermitian
    )


def _sum(call: Call, dtype: DType) -> Problem:
    terms = [array for array in call.arrays[:C] if array]
    shape = _broadcast(terms[0].shape, terms[-1].shape)
    if shape is None:
        raise ValueError(
            f"{call.kind}: shapes {terms[0].shape} and {terms[-1].shape} do not broadcast"
        )
    result = _result(call, dtype, shape, 0, _numpys_order(terms, len(shape)))
    ndim = len(result.shape)
    out = _as_matrices(result, ndim > 1, ndim > 0)
    batch, (m, n) = out.shape[:-2], out.shape[-2:]
    beta = Scale.MINUS_ONE if call.kind == "subtract" else call.beta

    def term(slot: int, scale: Scale) -> Operand | None:
        array = call.arrays[slot]
        if array is None or scale is Scale.ZERO:
            return None
        return _operand(slot, _stretched(call, slot, array, out.shape), batch)

    problem = _without_inputs(call, dtype, result, _operand(OUT, out, batch), (batch, m, n))
    return problem._replace(a=term(A, call.alpha), c=term(B, beta), beta=beta)


def _without_inputs(
    call: Call, dtype: DType, result: Array, out: Operand, sizes: tuple[Shape, int, int]
) -> Problem:
    rest = *sizes, 0, call.alpha, call.beta, call.activation, dtype, result
    return Problem(None, None, None, None, None, out, *rest, call.overwritten, call.a_is_b)


def _broadcast(x: Shape, y: Shape) -> Shape | None:
    pairs = list(zip((1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y, strict=True))
    if any(i != j and 1 not in (i, j) for i, j in pairs):
        return None
    return tuple(j if i == 1 else i for i, j in pairs)


def _result(
    call: Call, dtype: DType, shape: Shape, core: int, fastest_first: list[int] | None = None
) -> Array:
    """`out`, into whose leading axes the result may broadcast, or else a fresh array's layout."""
    if out := call.arrays[OUT]:
        same_core = not core or out.shape[-core:] == shape[-core:]
        if not same_core or _broadcast(shape, out.shape) != out.shape:
            raise ValueError(
                f"{call.kind}: out has shape {out.shape}, but the result has shape {shape}"
            )
        return out
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in fastest_first or reversed(range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    if step >= 2**63:
        raise ValueError(f"{call.kind}: a result of shape {shape} is too big for an array")
    return Array(dtype, shape, tuple(strides))


def _numpys_order(terms: list[Array], ndim: int) -> list[int] | None:
    """Axes, fastest first, of the array that a ufunc would allocate."""
    if ndim < 2 or any(0 in x.shape for x in terms):
        return None
    # The iterator looks at strides alone; it reads nothing.
    byte = np.zeros(1, np.uint8)
    models = [as_strided(byte, [min(size, 2) for size in x.shape], x.strides) for x in terms]
    fresh = np.nditer([*models, None]).operands[-1]
    return sorted(range(ndim), key=lambda axis: (fresh.strides[axis], fresh.shape[axis], -axis))


def _stretched(call: Call, slot: int, array: Array, shape: Shape) -> Array:
    if _broadcast(array.shape, shape) != shape:
        raise ValueError(
            f"{call.kind}: {SLOT_NAMES[slot]} has shape {array.shape}, "
            f"which does not broadcast to the result's shape {shape}"
        )
    strides = (0,) * (len(shape) - len(array.shape)) + array.strides
    return array._replace(shape=shape, strides=strides)


def _as_matrices(array: Array, has_rows: bool, has_cols: bool) -> Array:
    """Inserts the axes that a vector lacks."""
    shape, strides = array.shape, array.strides
    if not has_cols:
        shape, strides = (*shape, 1), (*strides, 0)
    if not has_rows:
        shape, strides = (*shape[:-1], 1, shape[-1]), (*strides[:-1], 0, strides[-1])
    return Array.of(array.dtype, shape, strides, array.flags)


def _operand(slot: int, matrices: Array, batch: Shape) -> Operand:
    *leading, row, col = matrices.strides
    return Operand(
        slot,
        matrices.dtype,
        (0,) * (len(batch) - len(leading)) + tuple(leading),
        row,
        col,
        is_conjugated=bool(matrices.flags & CONJUGATED) and matrices.dtype.kind in "cO",
    )
