"""Turns a strategy into the steps of a program."""

from typing import NamedTuple

from ..._core.operands import A, B
from ..jit.records import AT_RUN_TIME
from ..jit.values import ceil_div, round_up
from ..kernels.abi import NO_STEPS, UNKNOWN_BOX, Box, Geometry, Steps
from ..kernels.driver import Extent, PartialsPlace, Schedule
from ..machine.model import Machine
from ..machine.tuned import LONGEST_TASK_CYCLES
from . import packing, partial_sums, shared_copies
from .aliasing import safe_in_place
from .assembly import Step, Work
from .closing import closing_steps
from .division import task_size, useful_threads
from .driving import driven, schedule_of, task_count
from .geometry import general_geometry, geometry_of
from .groups import Tables, with_whole_runs
from .strategy import Strategy


class TaskLayout(NamedTuple):
    """A strategy, and the decisions that depend on threads and on which operands are `out`."""

    strategy: Strategy
    threads: int
    task: Extent
    storage: PartialsPlace | None  # of partial sums
    in_place: tuple[int, ...]

    @property
    def has_rounds(self) -> bool:
        """Whether partial sums outlive a task, so that a long one can be run in parts."""
        return self.storage in (PartialsPlace.OUT, PartialsPlace.SHARED)


def lay_out(
    machine: Machine, strategy: Strategy, max_threads: int, is_one_step: bool = False
) -> TaskLayout:
    """With `is_one_step`, no step may come before the product's."""
    strategy, in_place = safe_in_place(machine, with_whole_runs(strategy))
    problem, storage = strategy.problem, partial_sums.storage_for(strategy)
    threads = useful_threads(machine, strategy.cycles, max_threads)
    layout = TaskLayout(strategy, threads, Extent(), storage, in_place)
    max_rows = partial_sums.max_rows(strategy, storage)
    task = task_size(machine, strategy, threads, max_rows, layout.has_rounds)
    may_share = threads > 1 and problem.b and not (is_one_step or {A, B} & set(in_place))
    if may_share and shared_copies.repay(machine, strategy, task, layout.has_rounds):
        strategy = strategy._replace(blocking=strategy.blocking._replace(shares_copies=True))
        task = task_size(machine, strategy, threads, max_rows, layout.has_rounds)
    # A task that overwrites a factor must own all the results that are made from its part of it.
    if problem.b and A in in_place:
        task = task._replace(cols=problem.n)
    if problem.b and B in in_place:
        task = task._replace(rows=problem.m)
    return layout._replace(strategy=strategy, task=task)


def work_of(machine: Machine, layout: TaskLayout, is_hot: bool) -> Work:
    """With `is_hot`, sizes and strides are compiled into the kernel."""
    strategy, task = layout.strategy, layout.task
    problem, blocking = strategy.problem, strategy.blocking
    geometry = geometry_of(problem)
    loops_in_kernel = not (layout.storage is not None or blocking.packs_a or blocking.packs_b)
    items = geometry.count if loops_in_kernel else 1
    call = Extent(items, min(blocking.mc, task.rows), task.cols, blocking.kc)
    tables = Tables(problem, task, call, strategy.kernel.traits.aligns_results)
    known = _known_box(machine, layout, call, is_hot and strategy.gains_from_sizes)
    known = known._replace(
        geometry=known.geometry._replace(steps=tables.marked(known.geometry.steps))
    )
    kernel, a, b, packed_bytes = packing.packed(strategy, known, call, tables)
    partials, private_bytes, shared_bytes = partial_sums.placed(
        machine, strategy, layout.storage, task, packed_bytes
    )
    if problem.b and (panels := problem.b.panels):
        # With these steps, the driver finds a panel as it would find a column.
        stored = Steps(0, panels.row, panels.panel_bytes // panels.width)
        geometry = geometry.with_steps(b=stored)

    schedule = schedule_of(problem, geometry, kernel, task, call, kernel.traits.is_lower)
    tasks, rounds = task_count(schedule), 1
    if layout.has_rounds:
        rounds = int(strategy.cycles / tasks / LONGEST_TASK_CYCLES) + 1
        if blocking.shares_copies:
            most = shared_copies.max_round_depth(machine, strategy, task, layout.threads)
            rounds = max(rounds, ceil_div(task.depth, most))
    round_depth = round_up(ceil_div(task.depth, rounds), blocking.kc)
    schedule = schedule._replace(a=a, b=b, partials=partials, round_depth=round_depth)

    private_bytes += packed_bytes
    copying: list[Schedule] = []
    if blocking.shares_copies:
        (*copying, schedule), shared_bytes = shared_copies.scheduled(
            strategy, schedule, layout.threads, shared_bytes
        )
    is_one_call = loops_in_kernel and tasks == schedule.outer_items == 1 and call.rows >= problem.m
    if is_one_call and not problem.has_groups:
        main = Step(kernel, 1, Box(geometry, panel=b.panel))
    else:
        main, private_bytes = driven(problem, schedule, tables, private_bytes)
    closing = closing_steps(machine, strategy, schedule, layout.threads)
    return Work(
        [
            *(driven(problem, x, tables, 0)[0] for x in copying),
            main,
            *(step for step, _ in closing),
        ],
        closing_steps=len(closing),
        rounds=ceil_div(task.depth, round_depth),
        threads=min(layout.threads, main.tasks),
        private_bytes=max([private_bytes, *(size for _, size in closing)]),
        shared_bytes=shared_bytes,
        in_place=layout.in_place,
        cycles=strategy.cycles,
    )


def story(layout: TaskLayout) -> list[str]:
    problem, traits = layout.strategy.problem, layout.strategy.kernel.traits
    lines = []
    if problem.is_transposed:
        lines.append("Rows and columns are exchanged, to suit the layouts.")
    if problem.batch:
        lines.append(f"The loop over the stack of {problem.count} runs in compiled code.")
    if problem.has_groups:
        lines.append("Axes that do not merge are walked through tables of offsets.")
    if traits.is_lower and problem.b:
        lines.append("The result is symmetric: one triangle is computed, and then mirrored.")
    if traits.is_wide:
        lines.append("k is long, so the sums of blocks are added in float64.")
    if layout.strategy.blocking.shares_copies:
        lines.append("The copies are made once, for all threads.")
    is_shared = layout.threads > 1
    lines.append(
        f"Up to {layout.threads} threads share it." if is_shared else "One thread runs it."
    )
    return lines


def _known_box(machine: Machine, layout: TaskLayout, call: Extent, is_hot: bool) -> Box:
    """What the kernel has compiled in: all that is the same in each of its calls, if it is hot."""
    strategy, problem = layout.strategy, layout.strategy.problem
    traits = strategy.kernel.traits
    geometry = general_geometry(problem, traits)
    if is_hot:
        has_all_cols = problem.n <= call.cols
        has_all_rows = problem.m <= call.rows and (has_all_cols or not traits.is_lower)
        fits = call.items == 1, has_all_rows, has_all_cols, problem.k <= call.depth
        sizes = (
            size if fit and size <= machine.tuned.tiles.max_compiled_size else AT_RUN_TIME
            for size, fit in zip((1, problem.m, problem.n, problem.k), fits, strict=True)
        )
        geometry = Geometry._make((*sizes, geometry_of(problem).steps))
    if layout.storage is None and (is_hot or not strategy.blocking.packs_b):
        has_panels = traits.reads_panels or strategy.blocking.packs_b
        panel, diagonal = (AT_RUN_TIME if x else 0 for x in (has_panels, traits.is_lower))
        return Box(geometry, panel=panel, diagonal=diagonal)
    steps = Steps(0, AT_RUN_TIME, partial_sums.format_for(strategy).size)
    box = UNKNOWN_BOX._replace(geometry=geometry, partial_steps=steps)
    if layout.storage is PartialsPlace.SHARED and (is_hot or not problem.out.has_dense_rows):
        # The merging step finishes the result, so this kernel needs no epilogue.
        return box._replace(geometry=geometry.with_steps(c=NO_STEPS, out=NO_STEPS), finishes=0)
    return box
