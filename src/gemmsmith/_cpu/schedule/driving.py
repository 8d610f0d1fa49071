"""Fills in the records from which the driver finds each task's block."""

import math

from ..._core.axes import batch_axes
from ..._core.operands import Operands
from ..._core.problem import Problem
from ..jit.compiler import Kernel, KernelAddress
from ..jit.values import ceil_div
from ..kernels.abi import NO_STEPS, Geometry
from ..kernels.driver import Driver, Extent, OuterAxis, Packing, Partials, PartialsPlace, Schedule
from ..machine.families import FAMILIES
from .assembly import Step
from .groups import Tables

NO_PACKING = Packing(0, 0, 0, 0, 0)


def schedule_of(
    problem: Problem, geometry: Geometry, kernel: Kernel, task: Extent, call: Extent, is_lower: bool
) -> Schedule:
    """Without packing or partial sums, and in one round."""
    outer_run = max(1, task.items // geometry.count)
    task = task._replace(items=min(task.items, geometry.count))
    counts = (max(1, ceil_div(*pair)) for pair in zip(geometry.sizes, task, strict=True))
    return Schedule(
        geometry._replace(k=max(geometry.k, 1)),
        KernelAddress(kernel),
        Extent(*counts),
        task,
        call,
        round_depth=task.depth,
        outer_items=math.prod(problem.batch[:-1]),
        outer_run=outer_run,
        a=NO_PACKING,
        b=NO_PACKING,
        partials=Partials(PartialsPlace.PRIVATE, 0, NO_STEPS, 0),
        is_lower=int(is_lower),
        axis_count=len(problem.batch[:-1]),
    )


def task_count(schedule: Schedule) -> int:
    return int(math.prod(schedule.tasks) * ceil_div(schedule.outer_items, schedule.outer_run))


def driven(problem: Problem, schedule: Schedule, tables: Tables, offset: int) -> tuple[Step, int]:
    """And the private scratch that it takes, of which `offset` bytes were taken before."""
    outer = reversed(batch_axes(problem)[:-1])
    axes = (OuterAxis(axis.size, Operands.of(axis.strides)) for axis in outer)
    records, private_bytes = tables.placed(offset)
    # It does no arithmetic, so the plainest family serves.
    settles = problem.b is not None and problem.dtype.kind == "b"
    driver = Driver(FAMILIES[-1], problem.b is None, tables.specs, settles)
    return Step(driver, task_count(schedule), (schedule, *records, *axes)), private_bytes
