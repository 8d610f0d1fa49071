"""Steps that launch gemmsmith's own kernels. kernels/operands.cu declares what is packed here."""

import math
import operator
import struct

from .._core.axes import simplify_sum
from .._core.call import Activation, Scale
from .._core.problem import NO_OPERANDS, Operand, Problem
from .compiler import Source
from .draft import NULL, Draft, accumulator, round_up, runs_down
from .driver import THREADS

TILE = 32
_TYPE_NAMES = ("TypeA", "TypeB", "TypeC", "TypeBias", "TypeWeights", "TypeOut")
_FRAME = struct.Struct("6Q2dQ2dQ")
_MOST_BLOCKS = 2**31 - 1
_MOST_SLICE_LANES = 32


def source_for(file: str, problem: Problem, **constants: int) -> Source:
    """Sizes and strides are not compiled in, so one kernel serves many problems."""
    stored = (x.dtype if x else problem.dtype for x in problem.operands)
    computed = ("Value", problem.dtype), ("Sum", accumulator(problem.dtype))
    defined = {"THREADS": THREADS, "AXES": _axes(problem), **constants}
    types = (*zip(_TYPE_NAMES, stored, strict=True), *computed)
    return Source(file, types, tuple(defined.items()))


def add_launch(
    draft: Draft,
    problem: Problem,
    source: Source,
    name: str,
    blocks: int,
    slicing: tuple[int, int, int] = (1, 0, 1),
) -> None:
    """`slicing` is the number of slices, the bytes between them, and the lanes that add them."""
    if blocks > _MOST_BLOCKS:
        raise ValueError(f"a result of shape {problem.result.shape} is too big for one launch")
    axes = _axes(problem)

    def padded(values: tuple[int, ...], filler: int) -> list[int]:
        return [*reversed(values), *[filler] * (axes - len(values))]

    words = padded((*problem.batch, problem.m, problem.n), 1)
    for x in problem.operands:
        words += [x.is_conjugated, *padded((*x.batch, x.row, x.col), 0)] if x else [0] * (1 + axes)
    words += [problem.activation, problem.k, *slicing]
    geometry = struct.pack(f"{len(words)}q", *words)
    pick = operator.itemgetter(*(x.slot if x else NULL for x in problem.operands))
    kernel, launch = draft.device.kernel(source, name), draft.device.launch
    is_scaled = problem.alpha is not Scale.ONE

    def step(addresses: list[int], alpha: complex, beta: complex, stream: int) -> None:
        scalars = *_fields(alpha if is_scaled else 1), *_fields(beta)
        launch(kernel, blocks, stream, _FRAME.pack(*pick(addresses), *scalars), geometry)

    draft.steps.append(step)


def add_sum(draft: Draft, problem: Problem) -> bool:
    """Launches a problem that has no `b`. Returns whether an input is transposed on the way."""
    problem = simplify_sum(problem)
    m, n = problem.m, problem.n
    is_crossed = any(x and x.has_dense_columns for x in (problem.a, problem.c))
    # With thinner matrices most of a tile would be idle, and the caches absorb the strides.
    is_tiled = is_crossed and min(m, n) >= TILE // 4
    elements = problem.count * (round_up(m, TILE) * round_up(n, TILE) if is_tiled else m * n)
    source = source_for("elementwise", problem, TILE=TILE)
    name = "by_tiles" if is_tiled else "in_order"
    add_launch(draft, problem, source, name, -(-elements // TILE**2))
    return is_tiled


def add_copy(
    draft: Draft, model: Problem, source: Operand, target: Operand, weights: Operand | None = None
) -> None:
    """Converts `source` to `model.dtype` and stores it as `target`, at the model's sizes."""
    operands = NO_OPERANDS._replace(a=source, weights=weights, out=target)
    add_sum(draft, model.with_operands(operands, alpha=Scale.ONE, activation=Activation.NONE))


def add_finish(
    draft: Draft, problem: Problem, sums: Operand, slices: int = 1, slice_bytes: int = 0
) -> None:
    """Completes a product whose bare sums lie in scratch memory, perhaps in several slices."""
    problem = problem._replace(a=sums, b=None, weights=None)
    if runs_down(problem.out, problem.m, problem.n):
        problem = problem.T
    lanes = min(_MOST_SLICE_LANES, 1 << (slices.bit_length() - 1))
    blocks = -(-problem.count * problem.m * problem.n * lanes // THREADS)
    source = source_for("finish", problem)
    add_launch(draft, problem, source, "finish", blocks, (slices, slice_bytes, lanes))


def _axes(problem: Problem) -> int:
    return round_up(2 + len(problem.batch), 2)


def _fields(scalar: complex) -> tuple[float, float, int]:
    real = scalar.real
    return real, scalar.imag, int(real) % 2**64 if math.isfinite(real) else 0
