"""Turns a strategy into a program: packing, partial sums, tasks and closing steps."""

import math
from typing import Any, NamedTuple

from .. import _runtime
from .._axes import batch_axes
from .._call import OUT, STORED_PANEL_BYTES, A, B, C
from .._problem import Problem
from . import panels
from .costs import shares_sets
from .division import TASK_CYCLES, task_size, useful_threads
from .families import FAMILIES
from .hardware import LINE
from .jit.compiler import address_of
from .jit.records import AT_RUN_TIME
from .jit.values import ceil_div, round_up
from .kernels.abi import UNKNOWN_BOX, Box, Geometry, Steps
from .kernels.driver import Axis, Driver, Extent, Home, Partials, Schedule
from .kernels.epilogue import partial_format
from .kernels.formats import Format
from .kernels.merge import Merge
from .kernels.mirror import Mirror
from .kernels.product import Product
from .kernels.sum import Sum
from .program import Request, Step, assemble
from .specialise import calls_until_hot, general_geometry, geometry_of
from .strategy import Blocking, Strategy

_DRIVER = Driver(FAMILIES[-1])
_PRIVATE_PARTIAL_BYTES = 4 << 20
_IN_PLACE_TILES = 16
_NO_PARTIALS = Partials(Home.PRIVATE, 0, Steps(0, 0, 0), 0)
_LONGEST_KNOWN_AXIS = 512  # fixing a longer one gains nothing, and a kernel serves fewer shapes


class Layout(NamedTuple):
    """A strategy, and the decisions that depend on threads and on which operands are `out`."""

    strategy: Strategy
    threads: int
    task: Extent
    home: Home | None  # None: every sum is finished in one kernel call
    in_place: tuple[int, ...]


def lay_out(strategy: Strategy, request: Request) -> Layout:
    strategy, in_place = _made_safe_in_place(strategy)
    problem, blocking = strategy.problem, strategy.blocking
    threads = useful_threads(strategy.cycles, request.threads)
    home, most_rows = _home(strategy), problem.m
    if home is Home.PRIVATE:
        row_bytes = min(problem.n, blocking.cols) * _partial(strategy).size
        most_rows = max(1, _PRIVATE_PARTIAL_BYTES // row_bytes)
    task = task_size(strategy, threads, most_rows, has_rounds=home in (Home.OUT, Home.SHARED))
    if problem.b and A in in_place:
        task = task._replace(cols=problem.n)
    if problem.b and B in in_place:
        task = task._replace(rows=problem.m)
    return Layout(strategy, threads, task, home, in_place)


class Parts(NamedTuple):
    """A program before assembly. Every step but the first is a closing one."""

    steps: list[Step]
    rounds: int
    threads: int
    private_bytes: int
    shared_bytes: int
    in_place: tuple[int, ...]


def build(strategy: Strategy, request: Request, is_hot: bool) -> _runtime.Program:
    parts = parts_of(strategy, request, is_hot)
    may_improve = strategy.gains_from_sizes and not request.is_hot
    return assemble(
        strategy.problem,
        cycles=strategy.cycles,
        closing_steps=len(parts.steps) - 1,
        calls_until_hot=calls_until_hot(strategy.cycles) if may_improve else 0,
        **parts._asdict(),
    )


def parts_of(strategy: Strategy, request: Request, is_hot: bool) -> Parts:
    layout = lay_out(strategy, request)
    strategy, task = layout.strategy, layout.task
    problem, blocking = strategy.problem, strategy.blocking
    geometry = geometry_of(problem)
    is_one_call = not (layout.home is not None or blocking.packs_a or blocking.packs_b)
    call = Extent(
        geometry.count if is_one_call else 1,
        min(blocking.rows, task.rows),
        task.cols,
        blocking.depth,
    )
    known = _known_box(layout, call, is_hot and strategy.gains_from_sizes)
    kernel, a, b, private_bytes = panels.packed(strategy, known, call)
    partials, shared_bytes = _partials(layout, private_bytes)
    if layout.home is Home.PRIVATE:
        private_bytes += task.rows * partials.steps.row
    if problem.b and problem.b.is_packed:
        # With these steps, the driver finds a panel as it would find a column.
        stored = Steps(0, STORED_PANEL_BYTES, problem.k * problem.b.dtype.itemsize)
        geometry = geometry._replace(b=stored)

    is_lower = _is_lower(strategy)
    schedule = _schedule(problem, geometry, address_of(kernel), task, call, is_lower)
    rounds = 1
    if layout.home in (Home.OUT, Home.SHARED):
        rounds = int(strategy.cycles / _task_count(schedule) / TASK_CYCLES) + 1
    round_depth = round_up(ceil_div(task.depth, rounds), blocking.depth)
    schedule = schedule._replace(a=a, b=b, partials=partials, round_depth=round_depth)

    is_whole = _task_count(schedule) == schedule.outer_items == 1 and call.rows >= problem.m
    steps = [
        Step(kernel, 1, Box(geometry, panel=b.panel))
        if is_whole and is_one_call
        else _step(problem, schedule)
    ]
    if blocking.slices:
        steps.append(_merging(layout, schedule))
    if _needs_mirror(strategy):
        steps.append(_mirroring(layout))
    rounds, threads = ceil_div(task.depth, round_depth), min(layout.threads, steps[0].tasks)
    return Parts(steps, rounds, threads, private_bytes, shared_bytes, layout.in_place)


def story(strategy: Strategy, request: Request) -> list[str]:
    layout, problem = lay_out(strategy, request), strategy.problem
    lines = []
    if problem.is_transposed:
        lines.append("Rows and columns are exchanged, to suit the layouts.")
    if problem.batch:
        lines.append(f"The loop over the stack of {problem.count} runs in compiled code.")
    if _is_lower(strategy) and problem.b:
        lines.append("The result is symmetric: one triangle is computed, and then mirrored.")
    if getattr(strategy.kernel, "is_wide", False):
        lines.append("k is long, so the sums of blocks are added in float64.")
    return [
        *lines,
        f"Up to {layout.threads} threads share it."
        if layout.threads > 1
        else "One thread runs it.",
    ]


def _made_safe_in_place(strategy: Strategy) -> tuple[Strategy, tuple[int, ...]]:
    """A factor may be `out` if each task copies its whole part of it before writing there."""
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    if isinstance(kernel, Sum):
        return strategy, tuple(
            role
            for role, x in ((A, problem.a), (C, problem.c))
            if x and (problem.is_out(x) or (kernel.is_paired and problem.is_out(x.T)))
        )
    in_place = (C,) if problem.is_out(problem.c) else ()
    is_shallow = problem.k <= blocking.depth and not blocking.slices and not problem.is_symmetric
    if isinstance(kernel, Product) and is_shallow:
        if problem.is_out(problem.a) and problem.n == problem.k:
            rows = min(blocking.rows, _IN_PLACE_TILES * kernel.tile.rows)
            blocking = blocking._replace(packs_a=True, rows=rows)
            return strategy._replace(blocking=blocking), (A, *in_place)
        if problem.is_out(problem.b) and problem.m == problem.k:
            return strategy._replace(blocking=blocking._replace(packs_b=True)), (B, *in_place)
    return strategy, in_place


def _partial(strategy: Strategy) -> Format:
    return partial_format(strategy.kernel.formula, getattr(strategy.kernel, "is_wide", False))


def _home(strategy: Strategy) -> Home | None:
    problem, blocking = strategy.problem, strategy.blocking
    if blocking.slices:
        return Home.SHARED
    if problem.b is None or problem.k <= blocking.depth:
        return None
    is_dense = problem.out.has_dense_rows or problem.n == 1
    holds_sums = is_dense and problem.out.dtype.itemsize == _partial(strategy).size
    return Home.OUT if holds_sums and not problem.is_out(problem.c) else Home.PRIVATE


def _partials(layout: Layout, private_offset: int) -> tuple[Partials, int]:
    """And the bytes of shared scratch that they take."""
    problem = layout.strategy.problem
    if layout.home in (None, Home.OUT):
        return Partials(Home.OUT, 0, geometry_of(problem).out, 0), 0
    size = _partial(layout.strategy).size
    if layout.home is Home.PRIVATE:
        row = round_up(layout.task.cols * size, LINE) | LINE
        return Partials(Home.PRIVATE, private_offset, Steps(0, row, size), 0), 0
    row = problem.n * size + LINE * shares_sets(problem.n * size)
    steps = Steps(problem.m * row, row, size)
    slice_bytes = round_up(problem.count * steps.batch, 2 * LINE)  # no line has two writers
    slices = ceil_div(problem.k, layout.task.depth)
    return Partials(Home.SHARED, 0, steps, slice_bytes), slices * slice_bytes


def _known_box(layout: Layout, call: Extent, is_hot: bool) -> Box:
    strategy, problem = layout.strategy, layout.strategy.problem
    geometry = general_geometry(problem, strategy.kernel)
    if is_hot:
        has_all_cols = problem.n <= call.cols
        has_all_rows = problem.m <= call.rows and (has_all_cols or not _is_lower(strategy))
        fits = call.items == 1, has_all_rows, has_all_cols, problem.k <= call.depth
        sizes = (
            size if fit and size <= _LONGEST_KNOWN_AXIS else AT_RUN_TIME
            for size, fit in zip((1, problem.m, problem.n, problem.k), fits, strict=True)
        )
        geometry = Geometry._make((*sizes, *geometry_of(problem).steps))
    if layout.home is None and (is_hot or not strategy.blocking.packs_b):
        has_panels = getattr(strategy.kernel, "panel_width", 0) or strategy.blocking.packs_b
        panel, diagonal = (AT_RUN_TIME if x else 0 for x in (has_panels, _is_lower(strategy)))
        return Box(geometry, panel=panel, diagonal=diagonal)
    steps = Steps(0, AT_RUN_TIME, _partial(strategy).size)
    box = UNKNOWN_BOX._replace(geometry=geometry, partial_steps=steps)
    if layout.home is Home.SHARED and (is_hot or not problem.out.has_dense_rows):
        unused = Steps(0, 0, 0)
        return box._replace(geometry=geometry._replace(c=unused, out=unused), finishes=0)
    return box


def _is_lower(strategy: Strategy) -> bool:
    kernel = strategy.kernel
    return bool(getattr(kernel, "is_lower", False) or getattr(kernel, "is_paired", False))


def _needs_mirror(strategy: Strategy) -> bool:
    """Plain real sums come out symmetric by themselves: each pair has the same terms in order."""
    problem = strategy.problem
    if not problem.is_symmetric or problem.b is None:
        return False
    is_hermitian_gram = problem.is_gram and problem.b.dtype.kind == "c"
    return _is_lower(strategy) or is_hermitian_gram or problem.weights is not None


def _schedule(
    problem: Problem, geometry: Geometry, kernel: int, task: Extent, call: Extent, is_lower: bool
) -> Schedule:
    outer_run = max(1, task.items // geometry.count)
    task = task._replace(items=min(task.items, geometry.count))
    sizes = geometry[:4]
    return Schedule(
        geometry._replace(k=max(geometry.k, 1)),
        kernel,
        Extent(*(max(1, ceil_div(size, step)) for size, step in zip(sizes, task, strict=True))),
        task,
        call,
        round_depth=task.depth,
        outer_items=math.prod(problem.batch[:-1]),
        outer_run=outer_run,
        a=panels.NO_PACKING,
        b=panels.NO_PACKING,
        partials=_NO_PARTIALS,
        is_lower=int(is_lower),
        is_sum=int(problem.b is None),
        axis_count=len(problem.batch[:-1]),
    )


def _task_count(schedule: Schedule) -> int:
    return int(math.prod(schedule.tasks) * ceil_div(schedule.outer_items, schedule.outer_run))


def _step(problem: Problem, schedule: Schedule) -> Step:
    axes: list[Any] = [Axis(*axis) for axis in reversed(batch_axes(problem)[:-1])]
    return Step(_DRIVER, _task_count(schedule), (schedule, *axes))


def _closing(layout: Layout, kernel: Merge | Mirror, depth: int, is_lower: bool) -> Schedule:
    """One pass over the result."""
    problem = layout.strategy.problem._replace(k=depth)
    side = 256
    cycles = problem.count * problem.m * problem.n * depth
    pass_ = layout.strategy._replace(
        problem=problem, blocking=Blocking(side, side, depth, 16, 16), cycles=cycles
    )
    task = task_size(pass_, useful_threads(cycles, layout.threads), side, has_rounds=False)
    geometry = geometry_of(problem)
    return _schedule(problem, geometry, address_of(kernel), task, task, is_lower)


def _merging(layout: Layout, main: Schedule) -> Step:
    problem, kernel = layout.strategy.problem, layout.strategy.kernel
    partial = _partial(layout.strategy)
    absent = problem._replace(a=None, b=None, weights=None)
    known = UNKNOWN_BOX._replace(
        geometry=general_geometry(absent), partial_steps=Steps(col=partial.size)
    )
    lanes = max(1, kernel.family.vector_bytes // partial.size)
    merge = Merge(kernel.family, kernel.formula, known, lanes, getattr(kernel, "is_wide", False))
    schedule = _closing(layout, merge, main.tasks.depth, _is_lower(layout.strategy))
    between_slices = panels.NO_PACKING._replace(panel=main.partials.slice_bytes)
    return _step(problem, schedule._replace(partials=main.partials, b=between_slices))


def _mirroring(layout: Layout) -> Step:
    problem, kernel = layout.strategy.problem, layout.strategy.kernel
    a, b = problem.factors
    out = kernel.formula.out
    only_out = problem.with_operands([*[None] * OUT, problem.out])
    mirror = Mirror(
        kernel.family,
        out,
        UNKNOWN_BOX._replace(geometry=general_geometry(only_out)),
        lanes=max(1, kernel.family.vector_bytes // max(out.size, 4)),
        conjugates=a.is_conjugated != b.is_conjugated,
        has_real_diagonal=problem.is_gram and out.parts == 2,
    )
    return _step(problem, _closing(layout, mirror, 1, is_lower=True))
