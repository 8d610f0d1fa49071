"""A product by cuBLASLt, with copies before it and a pass after it only where it needs them.

It reads transposed and padded matrices, and strided or broadcast stacks, where they lie. It fuses
`c`, and a bias that runs along the result's contiguous axis. For anything else (other strides,
mixed dtypes, weights, a conjugate without a transpose) a factor is copied or a pass is added,
whichever is estimated to be quickest. In particular:

- int8 factors get a margin of zeros, if k or the result's contiguous side is no multiple of 4.
- Large halves whose rows do not start on 16 bytes are copied, to reach the quickest tensor cores.
- A bias of halves is passed as cuBLASLt's C. With `c` too, a second pass adds both to float32 sums.
- GELU of halves is fused, and any other activation takes a second pass.

If an algorithm fails to launch, the call goes on with the heuristic's next, then with other copies,
and lastly with a kernel of our own, unless this one was forced. The plan remembers.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.axes import simplify_product
from ..._core.call import Activation, DType, Scale
from ..._core.dtypes import kind_of
from ..._core.operands import BIAS, SLOT_NAMES, WEIGHTS, A, B, C
from ..._core.problem import NO_OPERANDS, Operand, Problem
from .. import costs, estimates
from ..arguments import FULL_ALIGNMENT, Base, scalar_arguments
from ..commands import (
    NULL,
    Candidate,
    CommandList,
    DeviceRequest,
    accumulator,
    by_columns,
    bytes_of,
    round_up,
)
from ..descriptors import MAX_ALGORITHMS, LtMatmul, MatmulAddresses, Recipe
from ..layouts import as_addend, as_matrix, as_plain
from ..passes import add_copy, add_finish, add_sum
from ..stacks import Stacking, stackings

NAME = "cublaslt"
VARIANTS = tuple(f"its algorithm {rank + 1}" for rank in range(1, MAX_ALGORITHMS))

_LARGEST = 2**31 - 1
_INT8, _INT32 = np.dtype(np.int8), np.dtype(np.int32)
# Deeper int8 sums can pass 32 bits, and cuBLASLt does not promise that they wrap.
_DEEPEST_INT8 = 2**17 - 1
# cuBLASLt applies GELU, and ReLU may as well follow the rounding. The others need float32 sums.
_ACTIVATIONS_OF_HALVES = (Activation.NONE, Activation.RELU, Activation.GELU)
_INT8_MULTIPLE = 4  # of m and k


class Route(NamedTuple):
    """One way to put the problem to cuBLASLt, whose result is column-major."""

    problem: Problem
    stacking: Stacking
    m: int  # the problem's, or more if zeros pad the factors
    k: int
    # What cuBLASLt reads and writes. An operand in slot NULL has yet to be given scratch memory.
    a: Operand
    b: Operand
    d: Operand

    @property
    def is_fused(self) -> bool:
        return self.d.slot != NULL

    @property
    def activation(self) -> Activation:
        """The one that cuBLASLt applies.

        Its ReLU may turn NaN into zero, and its GELU need be no more accurate than a half.
        """
        problem = self.problem
        is_safe = problem.activation is Activation.GELU and problem.dtype.itemsize == 2
        return problem.activation if self.is_fused and is_safe else Activation.NONE

    @property
    def activates_in_place(self) -> bool:
        return self.is_fused and self.activation is not self.problem.activation

    @property
    def seconds(self) -> float:
        problem, m, n, k = self.problem, self.m, self.problem.n, self.k
        shapes = (self.a, m, k), (self.b, k, n), (self.d, m, n)
        sizes = [(x, costs.stored_bytes(x, problem.batch, *shape)) for x, *shape in shapes]
        copying = sum(costs.pass_seconds(2 * size) for x, size in sizes if x.slot == NULL)
        copying += self.activates_in_place * costs.pass_seconds(2 * sizes[-1][1])
        moving = costs.seconds_to_move(estimates.CUBLAS_BYTE_COST * sum(size for _, size in sizes))
        calling = estimates.CUBLAS_CALL_SECONDS * self.stacking.launches
        is_small = problem.count * m * n < estimates.MULTIPROCESSORS * estimates.CUBLAS_TILE**2
        calling += estimates.LAUNCH_SECONDS * (is_small and k >= estimates.CUBLAS_MIN_SPLIT_DEPTH)
        return copying + calling + costs.overlapped(moving, problem.count * self._matrix_seconds)

    @property
    def _matrix_seconds(self) -> float:
        """Of the arithmetic for one product of the stack."""
        dtype, sides = self.a.dtype, (self.m, self.problem.n)
        tile = 1 if 1 in sides else estimates.CUBLAS_TILE
        products = math.prod(round_up(x, tile) for x in (*sides, self.k))
        steps = (step for x in (self.a, self.b, self.d) for step in (max(x.row, x.col), *x.batch))
        if dtype.itemsize == 2 and math.gcd(*steps) % FULL_ALIGNMENT:
            products *= estimates.UNALIGNED_HALF_COST
        rate = estimates.CUBLAS_MULTIPLICATIONS_PER_SECOND[dtype.name]
        return estimates.CUBLAS_MATRIX_SECONDS + products / rate


def candidate(problem: Problem, request: DeviceRequest) -> Candidate | None:
    if not problem.b or 0 in problem.result.shape:
        return None
    problem = simplify_product(problem)
    if (factor_type := _factor_type(problem)) is None or problem.count > _LARGEST:
        return None
    variant = request.variant_of(NAME, VARIANTS)
    rank = 1 + VARIANTS.index(variant) if variant else 0
    for route in sorted(dict.fromkeys(_routes(problem, factor_type)), key=lambda x: x.seconds):
        if recipe := _recipe(route, request):
            counts = route.stacking.counts
            products = {x: LtMatmul(recipe._replace(count=x), request, rank) for x in counts}
            if all(x.is_supported for x in products.values()):
                return _candidate(route, recipe, products)
    return None


def min_seconds(problem: Problem) -> float:
    """That of the best route for a simplified product, if cuBLASLt takes it."""
    factor_type = _factor_type(problem)
    routes = () if factor_type is None else _routes(problem, factor_type)
    return min((route.seconds for route in routes), default=math.inf)


def _candidate(route: Route, recipe: Recipe, products: dict[int, LtMatmul]) -> Candidate:
    reason = f"cuBLASLt multiplies {recipe.factor_type} and accumulates in {recipe.scale_type}"
    reason += ", and may use TF32." if recipe.tf32 and recipe.factor_type.char in "fF" else "."
    late = (A, B, C, BIAS, WEIGHTS) if route.is_fused else (C, BIAS)
    in_place = (C,) if route.is_fused else late
    return Candidate(
        NAME,
        route.seconds,
        reason,
        lambda commands: _build(commands, route, products),
        late,
        in_place,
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
    """Among routes that cost as much, the earlier is tried first."""
    sum_type = _INT32 if factor_type == _INT8 else accumulator(factor_type)
    multiple = _INT8_MULTIPLE if factor_type == _INT8 else 1
    forms = [problem, problem.T]
    if problem.bias and not problem.c:
        forms += [x._replace(c=x.bias, bias=None, beta=Scale.ONE) for x in forms]
    for x, stacking in itertools.product(forms, stackings(problem.batch)):
        (a, b), m, n, k = x.factors, round_up(x.m, multiple), x.n, round_up(x.k, multiple)
        # Both factors with the depth contiguous and aligned: what tensor cores take most readily.
        lefts, rights = [_packed(a.T, x, factor_type, m).T], [_packed(b, x, factor_type, n)]
        weighted = None if not x.weights else A if x.is_transposed else B
        for role, y, options, shape, is_padded in (
            (A, a, lefts, (m, k), (m, k) != (x.m, x.k)),
            (B, b, rights, (k, n), k != x.k),
        ):
            is_readable = y.dtype == factor_type and as_matrix(*stacking.within(y), *shape)
            if is_readable and role != weighted and not is_padded:
                options.insert(0, y)
        results = [by_columns(sum_type, x.batch, round_up(m, _aligned(factor_type)), n)]
        if m == x.m and _can_fuse(x, stacking, factor_type):
            results.insert(0, x.out)
        for d, left, right in itertools.product(results, lefts, rights):
            yield Route(x, stacking, m, k, left, right, d)


def _aligned(dtype: DType) -> int:
    """A leading dimension that is a multiple of this keeps every column aligned."""
    return FULL_ALIGNMENT // dtype.itemsize


def _packed(operand: Operand, problem: Problem, dtype: DType, width: int) -> Operand:
    ld = round_up(problem.k, _aligned(dtype))
    is_shared = not any(operand.batch) and not (problem.weights and any(problem.weights.batch))
    return by_columns(dtype, (1,) * len(problem.batch) if is_shared else problem.batch, ld, width)


def _stack(operand: Operand, problem: Problem) -> tuple[int, ...]:
    """A factor that the whole stack shares is copied once."""
    return problem.batch if any(operand.batch) else (1,) * len(problem.batch)


def _can_fuse(problem: Problem, stacking: Stacking, factor_type: DType) -> bool:
    """Whether cuBLASLt can apply the scalars, `c` and the bias, and write `out`."""
    c, bias, dtype = problem.c, problem.bias, problem.dtype
    if factor_type.itemsize > dtype.itemsize:
        return False
    if dtype != accumulator(dtype) and problem.activation not in _ACTIVATIONS_OF_HALVES:
        return False
    if stacking.launches > 1 and problem.is_out(c):
        return False  # after a refusal, the launches before it could not be run again
    for x, read in ((c, as_addend), (problem.out, as_plain)):
        if x and (x.dtype != dtype or not read(*stacking.within(x), problem.m, problem.n)):
            return False
    if dtype == _INT32:  # integer tensor cores scale only by zero or one
        return not bias and problem.alpha is Scale.ONE and (not c or problem.beta is Scale.ONE)
    # Where cuBLASLt splits k, its epilogue adds the bias to sums that it has already rounded.
    return not bias or (
        bias.dtype == dtype == accumulator(dtype)
        and dtype.kind != "c"
        and (problem.m == 1 or bias.has_dense_columns)
        and (problem.n == 1 or bias.col == 0)
        and not any(bias.batch)
    )


def _recipe(route: Route, request: DeviceRequest) -> Recipe | None:
    problem = route.problem
    m, n, k = route.m, problem.n, route.k
    c, bias = (problem.c, problem.bias) if route.is_fused else (None, None)
    operands = route.a, route.b, c or route.d, route.d
    shapes = (m, k), (k, n), (m, n), (m, n)
    parts = zip((as_matrix, as_matrix, as_addend, as_plain), operands, shapes, strict=True)
    found = [read(*route.stacking.within(x), *shape) for read, x, shape in parts]
    matrices = tuple(x for x in found if x)
    if max(max(x.cols, x.ld) for x in matrices) > _LARGEST:
        return None

    def alignment(x: Operand) -> int:
        """Of every matrix in the stack."""
        return math.gcd(request.alignment(x), *x.batch)

    return Recipe(
        matrices=matrices,
        alignments=tuple(map(alignment, operands)),
        count=problem.count,
        factor_type=route.a.dtype,
        result_type=route.d.dtype,
        scale_type=_INT32 if route.d.dtype == _INT32 else accumulator(route.d.dtype),
        bias_alignment=alignment(bias) if bias else 0,
        activation=route.activation,
        tf32=request.tf32,
    )


def _build(commands: CommandList, route: Route, products: dict[int, LtMatmul]) -> None:
    """`products` are by the number of matrices that they take."""
    problem, is_fused, d = route.problem, route.is_fused, route.d
    # Weights scale the rows of the caller's right factor, which transposing puts on the left.
    left, right = problem.factors
    on_a, on_b = (problem.weights, None) if problem.is_transposed else (None, problem.weights)
    a = _staged(commands, route, left.T, route.a.T, (problem.m, route.m), on_a)
    b = _staged(commands, route, right, route.b, (problem.n, problem.n), on_b)
    if not is_fused:
        d = commands.place(d, bytes_of(d, problem, route.m, problem.n))
    c, bias = (problem.c, problem.bias) if is_fused else (None, None)
    alpha = scalar_arguments(Base.ALPHA, problem.alpha if is_fused else Scale.ONE)
    beta = scalar_arguments(Base.BETA, problem.beta if c else Scale.ZERO)
    workspace_bytes = max(x.workspace_bytes for x in products.values())
    workspace = commands.reserve(workspace_bytes) if workspace_bytes else commands.address(None)
    for part in route.stacking.parts():
        starts = (
            commands.address(commands.shifted(x, part.distance(x))) for x in (a, b, c or d, d)
        )
        at = MatmulAddresses._make([*starts, commands.address(bias), workspace])
        products[part.count].add_to(commands, at, alpha, beta)

    if route.stacking.launches > 1:
        commands.notes.append(f"The stack takes {route.stacking.launches} launches.")
    if not is_fused:
        add_finish(commands, problem, d)
        commands.notes.append(
            "It writes to scratch memory, and a second pass completes the result."
        )
    elif route.activates_in_place:
        in_place = NO_OPERANDS._replace(a=d, out=d)
        add_sum(commands, problem.with_operands(in_place, alpha=Scale.ONE, k=0))
        commands.notes.append("A second pass applies the activation in place.")
    elif bias or route.activation is not Activation.NONE:
        commands.notes.append("Its epilogue applies the bias and activation.")


def _staged(
    commands: CommandList,
    route: Route,
    given: Operand,
    wanted: Operand,
    widths: tuple[int, int],
    weights: Operand | None,
) -> Operand:
    """Both operands have the depth as their rows. `widths` are the given and the wanted one."""
    if wanted.slot != NULL:
        return wanted
    problem, (width, padded_width) = route.problem, widths
    dtype = wanted.dtype if wanted.dtype == _INT8 or weights else problem.dtype
    model = problem._replace(batch=_stack(wanted, problem), m=problem.k, n=width, dtype=dtype)
    copy = commands.place(wanted, bytes_of(wanted, model, route.k, padded_width))
    add_copy(commands, model, given, copy, weights)
    margins = (
        (model._replace(m=route.k - problem.k), problem.k * copy.row),
        (model._replace(m=route.k, n=padded_width - width), width * copy.col),
    )
    how = "weighted" if weights else "copied"
    for margin, distance in margins:
        if margin.m and margin.n:
            add_copy(commands, margin, None, commands.shifted(copy, distance))
            how = "copied, with a margin of zeros,"
    commands.notes.append(f"First {SLOT_NAMES[given.slot]} is {how} into dense {copy.dtype}.")
    return copy
