"""Sums, scaled copies, and products that a zero alpha or k has reduced to those."""

from collections.abc import Iterator

from ..._call import A, C
from ..._problem import Problem
from .. import costs, hardware
from ..families import Family
from ..jit.values import ceil_div, ceil_power_of_two
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.sum import Sum
from ..program import Request
from ..strategy import Blocking, Strategy

_MOST_LANES = 16  # in a transpose; a larger square would not fit the registers
_TILE_ROW_BYTES = 1024
_PAIRED_SIDE = 64


def turned_roles(problem: Problem) -> tuple[int, ...]:
    """The inputs that are stored against the kernel's direction."""
    return tuple(
        role
        for role in (A, C)
        if (x := problem.operands[role]) and x.has_dense_columns and x.col and not x.has_dense_rows
    )


def lanes_for(family: Family, formula: Formula, is_turned: bool) -> int:
    size = max(
        x.size for x in (formula.accumulator, formula.out, *(x.format for x in formula[:4] if x))
    )
    lanes = max(1, family.vector_bytes // size)
    return min(lanes, _MOST_LANES) if is_turned else lanes


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    family, formula, m, n = request.family, Formula.of(problem), problem.m, problem.n
    mirrored = tuple(role for role in (A, C) if _is_transposed_out(problem, role))
    turned = tuple(sorted({*turned_roles(problem), *mirrored}))
    lanes = lanes_for(family, formula, bool(turned))
    if request.is_hot:
        lanes = min(lanes, ceil_power_of_two(n))
    size = problem.out.dtype.itemsize
    caches = hardware.caches()
    is_large = problem.count * m * n * size > caches.l3 // 2
    is_reread = problem.is_out(problem.a) or problem.is_out(problem.c) or bool(mirrored)
    streams = (
        is_large
        and problem.out.has_dense_rows
        and n * size >= 1024
        and not is_reread
        and family.architecture == "x86_64"
    )
    kernel = Sum(family, formula, UNKNOWN_BOX, lanes, turned, streams=streams)

    if mirrored:
        yield _strategy(problem, kernel._replace(tile=(_PAIRED_SIDE,) * 2, is_paired=True))
    elif len(turned) == 1 and (n <= lanes or m * n * size <= caches.l1 // 2):
        yield _strategy(problem, kernel._replace(streams=False))
    elif turned:
        width = min(256, _TILE_ROW_BYTES // size)
        yield _strategy(problem, kernel._replace(tile=(width, width)))
        for tile in (
            ((32, 32), (64, 64), (128, 128), (256, 64), (64, 256)) if request.is_exploring else ()
        ):
            yield _strategy(problem, kernel._replace(tile=tile))._replace(
                variant=f"tile {tile[0]}x{tile[1]}"
            )
    else:
        yield _strategy(problem, kernel)


def _is_transposed_out(problem: Problem, role: int) -> bool:
    x = problem.operands[role]
    return (
        x is not None
        and problem.m == problem.n > 1
        and problem.is_out(x.T)
        and not problem.is_out(x)
    )


def _strategy(problem: Problem, kernel: Sum) -> Strategy:
    m, n, lanes = problem.m, problem.n, kernel.lanes
    each = m * (2 + 2 * ceil_div(n, lanes))
    each += sum(
        costs.copy_cycles(x, m, n, lanes)
        for x in (problem.a, problem.c)
        if x and not x.has_dense_rows
    )
    row_unit, col_unit = kernel.tile or ((lanes if kernel.turned else 1), 1024)

    def story() -> list[str]:
        if kernel.is_paired:
            return ["An input is out's own transpose, so tiles are exchanged in pairs, in place."]
        how = f"in tiles of {row_unit} x {col_unit}" if kernel.tile else "in registers"
        return [
            f"Transposed inputs are turned {how}."
            if kernel.turned
            else "No input needs transposing.",
            *(["The result is large, so it is written past the caches."] if kernel.streams else []),
        ]

    blocking = Blocking(m, n, 1, row_unit, col_unit)
    cycles = costs.total_cycles(problem, each)
    return Strategy(
        "sum",
        problem,
        kernel,
        blocking,
        cycles,
        story,
        gains_from_sizes=n <= 64 or bool(kernel.turned),
        scratch_bytes=kernel.scratch_bytes,
    )
