"""Sums, scaled copies, and products that a zero alpha or k has reduced to those."""

from collections.abc import Iterator

from ..._call import OUT, A, C
from ..._problem import Problem
from .. import costs, hardware
from ..families import Family
from ..hardware import LINE
from ..jit.values import ceil_div, ceil_power_of_two
from ..kernels.abi import UNKNOWN_BOX
from ..kernels.formula import Formula
from ..kernels.sum import Sum
from ..program import Request
from ..strategy import Blocking, Strategy

_MOST_LANES = 16  # in a transpose; a larger square would not fit the registers
_OTHER_TILES = ((64, 64), (128, 128), (256, 64), (64, 512), (256, 256))
_STRIP_ROWS = 64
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
    kernel = Sum(family, formula, UNKNOWN_BOX, lanes, turned)
    if mirrored:
        tile = (_PAIRED_SIDE, _PAIRED_SIDE)
        yield _strategy(problem, kernel._replace(tile=tile, is_paired=True, prefetches=True))
        return
    size = problem.out.dtype.itemsize
    if len(turned) == 1 and (n <= lanes or _suits_registers(problem, *turned)):
        yield _strategy(problem, kernel)
        if request.is_exploring:
            yield _strategy(problem, _tiled(problem, kernel))._replace(variant="tiled")
        return

    # Streaming skips reading out, which pays once it could not have stayed in the caches anyway:
    # with three operands of a quarter of L3 each, it saved a quarter of one thread's time. Two
    # threads lost as much, because they share memory's bandwidth but not L3's.
    most_cached = hardware.caches().l3 // (5 if request.threads == 1 else 3)
    is_large = problem.count * m * n * size > most_cached
    may_stream = (
        family.architecture == "x86_64"
        and problem.out.has_dense_rows
        and min(n * size // 1024, lanes * size // 16) > 0
        and not (problem.is_out(problem.a) or problem.is_out(problem.c))
    )
    kernel = kernel._replace(streams=may_stream and is_large)
    yield _strategy(problem, _tiled(problem, kernel))
    if request.is_exploring and may_stream:
        other = _tiled(problem, kernel._replace(streams=not is_large))
        yield _strategy(problem, other)._replace(variant="cached" if is_large else "streamed")
    for rows, cols in _OTHER_TILES if request.is_exploring and turned else ():
        other = kernel._replace(tile=(rows, cols), prefetches=True)
        yield _strategy(problem, other)._replace(variant=f"tile {rows}x{cols}")


def _suits_registers(problem: Problem, role: int) -> bool:
    """Without a buffer, strips are walked against the grain, so they have to stay cached."""
    caches, turned = hardware.caches(), problem.operands[role]
    assert turned
    is_crowded = turned.col % 512 == 0 or problem.out.row % 512 == 0
    size = problem.m * problem.n * problem.out.dtype.itemsize
    return size <= (4 * caches.l1 if is_crowded else caches.l2)


def _tiled(problem: Problem, kernel: Sum) -> Sum:
    """Memory is slow to start on a run of reads, but streamed writes can land anywhere."""
    if not kernel.turned:
        is_long = problem.out.has_dense_rows and problem.n >= 16 * kernel.lanes
        return kernel._replace(aligns=is_long and not kernel.streams)
    line = max(kernel.lanes, LINE // problem.out.dtype.itemsize)
    kernel = kernel._replace(prefetches=True)
    inputs = (x for role, x in enumerate(problem.operands[:OUT]) if x and role not in kernel.turned)
    if not kernel.streams:
        return kernel._replace(tile=(min(4 * line, 128), min(64 * line, 1024)))
    if any(x.row and x.col for x in inputs):
        return kernel._replace(tile=(min(16 * line, 256), min(64 * line, 1024)))
    # Every input can be read in its own order, from top to bottom.
    # A vector shorter than a line visits it twice. Square tiles then gained 15 to 200%, except on
    # the widest elements, and where a strip's lines can stay in L1 between the visits.
    revisits = kernel.family.vector_bytes < LINE and line >= 8
    is_crowded = line >= 16 and any(
        x.col % 2048 == 0 for x in (problem.a, problem.c) if x and x.col
    )
    if problem.out.row % (line * problem.out.dtype.itemsize) == 0 and not (revisits and is_crowded):
        return kernel._replace(strip=4 * line if line >= 16 else 2 * line // len(kernel.turned))
    return kernel._replace(tile=(128, 128) if revisits else (2 * line, 4 * line), goes_down=True)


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
    each: float = m * (2 + 2 * ceil_div(n, lanes))
    each += sum(
        costs.copy_cycles(x, m, n, lanes)
        for x in (problem.a, problem.c)
        if x and not x.has_dense_rows
    )
    row_unit, col_unit = kernel.tile or ((lanes if kernel.turned else 1), 1024)
    if goes_down := bool(kernel.strip or kernel.goes_down):
        row_unit, col_unit = min(m, 1 << 14), 256

    def story() -> list[str]:
        if kernel.is_paired:
            return ["An input is out's own transpose, so tiles are exchanged in pairs, in place."]
        how = "in tiles of {} x {}".format(*kernel.tile) if kernel.tile else "in registers"
        return [
            f"Transposed inputs are turned {how}."
            if kernel.turned
            else "No input needs transposing.",
            *(["The result is large, so it is written past the caches."] if kernel.streams else []),
        ]

    rows = _STRIP_ROWS if kernel.turned and n > lanes and not (kernel.tile or kernel.strip) else m
    blocking = Blocking(rows, n, 1, row_unit, col_unit, cuts_rows_first=not goes_down)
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
