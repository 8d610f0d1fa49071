"""A product by cuBLASLt, with copies before it and a pass after it only where it needs them."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.axes import simplify_product
from ..._core.call import Activation, DType, Scale
from ..._core.dtypes import kind_of
from ..._core.operands import BIAS, SLOT_NAMES, WEIGHTS, A, B, C
from ..._core.problem import Operand, Problem
from ..descriptors import Matmul, Recipe
from ..draft import (
    FULL_ALIGNMENT,
    NULL,
    Candidate,
    Draft,
    Request,
    accumulator,
    by_columns,
    round_up,
)
from ..launches import add_copy, add_finish
from ..layouts import as_matrix, as_plain

_LARGEST = 2**31 - 1
_INT8, _INT32 = np.dtype(np.int8), np.dtype(np.int32)
# Deeper int8 sums can pass 32 bits, and cuBLASLt does not promise that they wrap.
_DEEPEST_INT8 = 2**17 - 1


class Route(NamedTuple):
    """One way to put the problem to cuBLASLt, whose result is column-major."""

    problem: Problem
    # What cuBLASLt reads and writes. An operand in slot NULL has yet to be given scratch memory.
    a: Operand
    b: Operand
    d: Operand

    @property
    def is_fused(self) -> bool:
        return self.d.slot != NULL

    @property
    def elements_moved(self) -> int:
        m, n, k = self.problem.m, self.problem.n, self.problem.k
        staged = ((x, size) for x, size in zip(self[1:], (m * k, k * n, m * n), strict=True))
        return sum(
            math.prod(_stack(x, self.problem)) * size for x, size in staged if x.slot == NULL
        )


def candidate(problem: Problem, request: Request) -> Candidate | None:
    if not problem.b or 0 in problem.result.shape:
        return None
    problem = simplify_product(problem)
    if (factor_type := _factor_type(problem)) is None:
        return None
    routes = dict.fromkeys(_routes(problem, factor_type))
    for route in sorted(routes, key=lambda route: route.elements_moved):
        recipe = _recipe(route, request)
        if recipe and (product := Matmul(recipe, request.device)).is_supported:
            return _candidate(route, recipe, product)
    return None


def _candidate(route: Route, recipe: Recipe, product: Matmul) -> Candidate:
    reason = f"cuBLASLt multiplies {recipe.factor_type} and accumulates in {recipe.scale_type}"
    reason += ", and may use TF32." if recipe.tf32 and recipe.factor_type.char in "fF" else "."
    late = (A, B, C, BIAS, WEIGHTS) if route.is_fused else (C, BIAS)
    in_place = (C,) if route.is_fused else late
    return Candidate(
        "cublaslt", True, reason, lambda draft: _build(draft, route, product), late, in_place
    )


def _factor_type(problem: Problem) -> DType | None:
    a, b = (x.dtype for x in problem.factors)
    dtype, sums = problem.dtype, accumulator(problem.dtype)
    if kind_of(dtype) not in "fc":
        is_int8 = (a, b, dtype) == (_INT8, _INT8, _INT32) and not problem.weights
        return a if is_int8 and problem.k <= _DEEPEST_INT8 else None
    if problem.weights:
        return sums  # a weighted half could overflow
    return a if a == b and dtype == accumulator(a) else dtype


def _routes(problem: Problem, factor_type: DType) -> Iterator[Route]:
    """Among routes that move as much, the earlier is tried first."""
    sum_type = _INT32 if factor_type == _INT8 else accumulator(factor_type)
    for x in (problem, problem.T):
        (a, b), m, n, k = x.factors, x.m, x.n, x.k
        # Both factors with the depth contiguous and aligned: what tensor cores take most readily.
        copy_a, copy_b = _packed(a.T, x, factor_type, m).T, _packed(b, x, factor_type, n)
        weighted = A if x.is_transposed else B
        own_a, own_b = (
            y if y.dtype == factor_type and as_matrix(y, x.batch, *shape) and not scaled else copy
            for y, shape, copy, scaled in (
                (a, (m, k), copy_a, x.weights and weighted == A),
                (b, (k, n), copy_b, x.weights and weighted == B),
            )
        )
        apart = by_columns(sum_type, x.batch, m, n)
        for d in (x.out, apart) if _can_fuse(x, factor_type) else (apart,):
            yield from (Route(x, y, z, d) for y in (own_a, copy_a) for z in (own_b, copy_b))


def _packed(operand: Operand, problem: Problem, dtype: DType, width: int) -> Operand:
    ld = round_up(problem.k, FULL_ALIGNMENT // dtype.itemsize)
    is_shared = not any(operand.batch) and not (problem.weights and any(problem.weights.batch))
    return by_columns(dtype, (1,) * len(problem.batch) if is_shared else problem.batch, ld, width)


def _stack(operand: Operand, problem: Problem) -> tuple[int, ...]:
    """A factor that the whole stack shares is copied once."""
    return problem.batch if any(operand.batch) else (1,) * len(problem.batch)


def _can_fuse(problem: Problem, factor_type: DType) -> bool:
    """Whether cuBLASLt can apply the scalars, `c`, the bias and the activation, and write `out`."""
    c, bias, dtype = problem.c, problem.bias, problem.dtype
    if factor_type.itemsize > dtype.itemsize:
        return False
    for x in filter(None, (c, problem.out)):
        if x.dtype != dtype or not as_plain(x, problem.batch, problem.m, problem.n):
            return False
    if dtype == _INT32:  # integer tensor cores scale only by zero or one
        return not bias and problem.alpha is Scale.ONE and (not c or problem.beta is Scale.ONE)
    return not bias or (
        bias.dtype == dtype
        and dtype.kind != "c"
        and (problem.m == 1 or bias.has_dense_columns)
        and (problem.n == 1 or bias.col == 0)
        and not any(bias.batch)
    )


def _recipe(route: Route, request: Request) -> Recipe | None:
    problem = route.problem
    m, n, k = problem.m, problem.n, problem.k
    c, bias = (problem.c, problem.bias) if route.is_fused else (None, None)
    operands = route.a, route.b, c or route.d, route.d
    shapes = (m, k), (k, n), (m, n), (m, n)
    found = [as_matrix(x, problem.batch, *shape) for x, shape in zip(operands, shapes, strict=True)]
    matrices = tuple(x for x in found if x)
    if max(problem.count, *(max(x.cols, x.ld) for x in matrices)) > _LARGEST:
        return None

    def alignment(x: Operand) -> int:
        """Of every matrix in the stack."""
        return math.gcd(request.alignments[x.slot] if x.slot < NULL else FULL_ALIGNMENT, *x.batch)

    return Recipe(
        matrices,
        tuple(map(alignment, operands)),
        problem.count,
        route.a.dtype,
        route.d.dtype,
        _INT32 if route.d.dtype == _INT32 else accumulator(route.d.dtype),
        alignment(bias) if bias else 0,
        problem.activation if route.is_fused else Activation.NONE,
        request.tf32,
    )


def _build(draft: Draft, route: Route, product: Matmul) -> None:
    problem, is_fused = route.problem, route.is_fused
    # Weights scale the rows of the caller's right factor, which transposing puts on the left.
    left, right = problem.factors
    weights = (problem.weights, None) if problem.is_transposed else (None, problem.weights)
    a = _staged(draft, problem, left.T, route.a.T, problem.m, weights[0])
    b = _staged(draft, problem, right, route.b, problem.n, weights[1])
    d = route.d if is_fused else draft.place(route.d, problem, problem.m, problem.n)
    c, bias = (problem.c, problem.bias) if is_fused else (None, None)
    workspace = draft.reserve(product.workspace_bytes) if product.workspace_bytes else NULL
    slots = a.slot, b.slot, (c or d).slot, d.slot, bias.slot if bias else NULL, workspace
    pick, run, has_c = operator.itemgetter(*slots), product.run, c is not None

    def step(addresses: list[int], alpha: complex, beta: complex, stream: int) -> None:
        run(alpha if is_fused else 1, beta if has_c else 0, pick(addresses), stream)

    draft.steps.append(step)
    if not is_fused:
        add_finish(draft, problem, d)
        draft.notes.append("It writes to scratch memory, and a second pass completes the result.")
    elif bias or problem.activation is not Activation.NONE:
        draft.notes.append("Its epilogue applies the bias and activation.")


def _staged(
    draft: Draft,
    problem: Problem,
    given: Operand,
    wanted: Operand,
    width: int,
    weights: Operand | None,
) -> Operand:
    """Both operands have the depth as their rows."""
    if wanted.slot != NULL:
        return wanted
    dtype = wanted.dtype if wanted.dtype == _INT8 or weights else problem.dtype
    model = problem._replace(batch=_stack(wanted, problem), m=problem.k, n=width, dtype=dtype)
    copy = draft.place(wanted, model, problem.k, width)
    add_copy(draft, model, given, copy, weights)
    how = "weighted" if weights else "copied"
    draft.notes.append(f"First {SLOT_NAMES[given.slot]} is {how} into dense {copy.dtype}.")
    return copy
