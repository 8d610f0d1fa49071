"""Sums, scaled copies, and products that a zero alpha or k has reduced to those."""

from collections.abc import Iterator

from ...._core.axes import with_short_axes_grouped
from ...._core.operands import OUT, WEIGHTS, A, C
from ...._core.problem import Problem
from ...jit.values import ceil_div, ceil_power_of_two
from ...kernels.abi import UNKNOWN_BOX
from ...kernels.formula import Formula
from ...kernels.sum import Sum, widest_lanes
from ...machine.hardware import LINE
from ...machine.model import Machine
from ...schedule.strategy import Blocking, Cost, Strategy
from .. import costs
from ..request import Request

_OTHER_TILES = (64, 64), (128, 128), (256, 64), (64, 512), (256, 256)  # for tuning to try
_MIN_STREAMED_BYTES = 16  # x86 has no narrower vector store that passes the caches


def transposed_roles(problem: Problem) -> tuple[int, ...]:
    """The inputs that are stored against the kernel's direction."""
    return tuple(
        role
        for role in (A, C, WEIGHTS)
        if (x := problem.operands[role]) and x.has_dense_columns and x.col and not x.has_dense_rows
    )


def lanes_for(machine: Machine, formula: Formula, transposes: bool) -> int:
    lanes = widest_lanes(machine.family, formula)
    return min(lanes, machine.tuned.sums.max_transposed_lanes) if transposes else lanes


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    if problem.batch and not any(_is_transposed_out(problem, role) for role in (A, C)):
        problem = _grouped_if_quicker(request.machine, problem)
    for variant, kernel in _kernels(problem, request):
        yield _strategy(request.machine, problem, kernel)._replace(variant=variant)
        if not request.is_exploring:
            return


def _grouped_if_quicker(machine: Machine, problem: Problem) -> Problem:
    """Grouping short axes makes longer runs and fewer calls, but tables may break up vectors."""
    operands, m, n = filter(None, problem.operands), problem.m, problem.n
    if all(x.batch in ((0,), (costs.run_bytes(x, m, n),)) for x in operands):
        return problem  # one matrix follows another, so it is walked in the order it is stored
    run_bytes = machine.tuned.sums.grouped_run_bytes[costs.is_beyond_l2(machine, problem)]
    grouped = with_short_axes_grouped(problem, run_bytes // problem.out.dtype.itemsize)
    lanes = lanes_for(machine, Formula.of(problem), transposes=True)
    return min(problem, grouped or problem, key=lambda x: costs.walking_cycles(machine, x, lanes))


def _kernels(problem: Problem, request: Request) -> Iterator[tuple[str, Sum]]:
    """The usual one, and then the variants for tuning to try."""
    machine, formula, m, n = request.machine, Formula.of(problem), problem.m, problem.n
    tuned, size = machine.tuned.sums, problem.out.dtype.itemsize
    mirrored = tuple(role for role in (A, C) if _is_transposed_out(problem, role))
    transposed = tuple(sorted({*transposed_roles(problem), *mirrored}))
    lanes = lanes_for(machine, formula, bool(transposed))
    if request.is_hot:
        lanes = min(lanes, ceil_power_of_two(n))
    kernel = Sum(machine.family, formula, UNKNOWN_BOX, lanes, transposed)
    if mirrored:
        tile = (tuned.paired_side, tuned.paired_side)
        yield "", kernel._replace(tile=tile, is_paired=True, prefetches=True)
        return
    if len(transposed) == 1 and (
        n <= lanes or m < lanes or _suits_registers(machine, problem, *transposed)
    ):
        yield "", kernel
        yield "tiled", _tiled(machine, problem, kernel)
        return

    l3_part = tuned.streamed_l3_part if request.threads == 1 else tuned.streamed_l3_part_on_threads
    is_large = problem.count * m * n * size > machine.caches.l3 // l3_part
    may_stream = (
        machine.family.architecture == "x86_64"
        and problem.out.has_dense_rows
        and not problem.has_groups
        and n * size >= tuned.streamed_row_bytes
        and lanes * size >= _MIN_STREAMED_BYTES
        and not (problem.is_out(problem.a) or problem.is_out(problem.c))
    )
    kernel = kernel._replace(streams=may_stream and is_large)
    yield "", _tiled(machine, problem, kernel)
    if may_stream:
        other = _tiled(machine, problem, kernel._replace(streams=not is_large))
        yield "cached" if is_large else "streamed", other
    for rows, cols in _OTHER_TILES if transposed else ():
        yield f"tile {rows}x{cols}", kernel._replace(tile=(rows, cols), prefetches=True)


def _suits_registers(machine: Machine, problem: Problem, role: int) -> bool:
    """Without a buffer, strips are walked against the grain, so they have to stay cached."""
    caches, tuned, x = machine.caches, machine.tuned.sums, problem.operands[role]
    assert x
    has_set_conflicts = (
        max(map(machine.spacing, (x.col, problem.out.row))) >= tuned.conflicting_stride
    )
    size = problem.m * problem.n * problem.out.dtype.itemsize
    is_scattered = abs(problem.out.row) > problem.n * problem.out.dtype.itemsize
    size *= problem.count if is_scattered or problem.has_groups else 1
    return size <= (tuned.conflicting_l1s * caches.l1 if has_set_conflicts else caches.l2)


def _tiled(machine: Machine, problem: Problem, kernel: Sum) -> Sum:
    """Memory is slow to start on a run of reads, but streamed writes can land anywhere."""
    tuned, out = machine.tuned.sums, problem.out
    if not kernel.transposed:
        is_long = out.has_dense_rows and problem.n >= tuned.aligned_row_vectors * kernel.lanes
        return kernel._replace(aligns=is_long and not (kernel.streams or problem.has_groups))
    line = max(kernel.lanes, LINE // out.dtype.itemsize)  # in elements
    kernel = kernel._replace(prefetches=True)

    def tile(lines: tuple[int, int], most: tuple[int, int]) -> Sum:
        return kernel._replace(tile=(min(lines[0] * line, most[0]), min(lines[1] * line, most[1])))

    if problem.has_groups:
        return tile(tuned.streamed_tile, tuned.max_streamed_tile)
    others = (x for role, x in enumerate(problem.operands) if role not in (*kernel.transposed, OUT))
    is_mixed = any(x and x.row and x.col for x in others)
    if is_mixed and line <= tuned.max_transposed_lanes and costs.is_beyond_caches(machine, problem):
        # Rows that start anywhere in a line make tiles overlap, which a wider one repays.
        is_even = out.row % LINE == 0 and kernel.lanes == line >= 8
        rows, cols = (lines * line for lines in tuned.mixed_tile)
        cols *= 1 if is_even else 2
        return kernel._replace(tile=(rows, cols), ahead=tuned.tiles_ahead * cols, prefetches=False)
    if not kernel.streams:
        return tile(tuned.cached_tile, tuned.max_cached_tile)
    if is_mixed:
        return tile(tuned.streamed_tile, tuned.max_streamed_tile)

    # Every input can be read in its own order, from top to bottom. A vector shorter than a cache
    # line visits the line twice, so a strip's lines must stay in L1 between the visits.
    revisits = kernel.family.vector_bytes < LINE and line >= 8
    strides = (x.col for x in (problem.a, problem.c, problem.weights) if x)
    has_set_conflicts = line >= 16 and any(machine.shares_sets(x, ways=0.5) for x in strides)
    if out.row % (line * out.dtype.itemsize) == 0 and not (revisits and has_set_conflicts):
        own, shared = (lines * line for lines in tuned.strip_lines)
        return kernel._replace(strip=own if line >= 16 else shared // len(kernel.transposed))
    rows, cols = (lines * line for lines in tuned.downward_tile)
    return kernel._replace(tile=tuned.revisiting_tile if revisits else (rows, cols), goes_down=True)


def _is_transposed_out(problem: Problem, role: int) -> bool:
    x = problem.operands[role]
    return (
        x is not None
        and problem.m == problem.n > 1
        and not problem.has_groups
        and problem.is_out(x.T)
        and not problem.is_out(x)
    )


def _strategy(machine: Machine, problem: Problem, kernel: Sum) -> Strategy:
    m, n, lanes, tuned = problem.m, problem.n, kernel.lanes, machine.tuned.sums
    # The estimate must not follow the heat, since it can decide how a contraction is arranged.
    fitted = min(lanes, ceil_power_of_two(n))
    adding = m * (1 + ceil_div(n, fitted)) * machine.tuned.core.vector_copy
    strided = [x for x in (problem.a, problem.c, problem.weights) if x and not x.has_dense_rows]
    transposing = sum(costs.copy_cycles(machine, x, m, n, fitted) for x in strided)
    row_unit, col_unit = kernel.tile or ((lanes if kernel.transposed else 1), tuned.task_cols)
    if goes_down := bool(kernel.strip or kernel.goes_down):
        row_unit, col_unit = min(m, tuned.downward_task[0]), tuned.downward_task[1]

    def story() -> list[str]:
        if kernel.is_paired:
            return ["An input is out's own transpose, so tiles are exchanged in pairs, in place."]
        how = "in tiles of {} x {}".format(*kernel.tile) if kernel.tile else "in registers"
        return [
            f"Inputs that are stored the other way are transposed {how}."
            if kernel.transposed
            else "No input needs transposing.",
            *(["The result is large, so it is written past the caches."] if kernel.streams else []),
        ]

    is_by_strips = kernel.transposed and n > lanes and not (kernel.tile or kernel.strip)
    mc = tuned.strip_rows if is_by_strips else m
    return Strategy(
        "sum",
        problem,
        kernel,
        Blocking(mc, n, 1, row_unit, col_unit, cuts_rows_first=not goes_down),
        costs.of_stack(machine, problem, Cost(adding, transposing)),
        story,
        gains_from_sizes=n <= tuned.sized_cols or any(x.col for x in strided),
        scratch_bytes=kernel.scratch_bytes,
    )
