"""Where sums wait while k goes by in blocks."""

from ..jit.values import ceil_div, round_up
from ..kernels.abi import Steps
from ..kernels.driver import Extent, Partials, PartialsPlace
from ..kernels.epilogue import partial_format
from ..kernels.formats import Format
from ..machine.hardware import LINE
from ..machine.model import Machine
from .geometry import geometry_of
from .strategy import Strategy

_MAX_PRIVATE_BYTES = 4 << 20


def format_for(strategy: Strategy) -> Format:
    return partial_format(strategy.kernel.formula, strategy.kernel.traits.is_wide)


def storage_for(strategy: Strategy) -> PartialsPlace | None:
    """None if every sum is finished in one kernel call."""
    problem, blocking = strategy.problem, strategy.blocking
    if blocking.slices:
        return PartialsPlace.SHARED
    if problem.b is None or problem.k <= blocking.kc:
        return None
    is_dense = (problem.out.has_dense_rows or problem.n == 1) and not problem.out.has_groups
    holds_sums = is_dense and problem.out.dtype.itemsize == format_for(strategy).size
    return (
        PartialsPlace.OUT if holds_sums and not problem.is_out(problem.c) else PartialsPlace.PRIVATE
    )


def max_rows(strategy: Strategy, storage: PartialsPlace | None) -> int:
    """In one task, so that its partial sums fit in a thread's scratch."""
    if storage is not PartialsPlace.PRIVATE:
        return strategy.problem.m
    row_bytes = min(strategy.problem.n, strategy.blocking.nc) * format_for(strategy).size
    return max(1, _MAX_PRIVATE_BYTES // row_bytes)


def placed(
    machine: Machine, strategy: Strategy, storage: PartialsPlace | None, task: Extent, offset: int
) -> tuple[Partials, int, int]:
    """Their place, and the bytes of private and of shared scratch that they take.

    `offset` is how much private scratch is taken already.
    """
    problem = strategy.problem
    if storage in (None, PartialsPlace.OUT):
        return Partials(PartialsPlace.OUT, 0, geometry_of(problem).steps.out, 0), 0, 0
    size = format_for(strategy).size
    if storage is PartialsPlace.PRIVATE:
        row = round_up(task.cols * size, LINE) | LINE
        return Partials(PartialsPlace.PRIVATE, offset, Steps(0, row, size), 0), task.rows * row, 0
    row = problem.n * size + LINE * machine.shares_sets(problem.n * size)
    steps = Steps(problem.m * row, row, size)
    slice_bytes = round_up(problem.count * steps.batch, 2 * LINE)  # no line has two writers
    slices = ceil_div(problem.k, task.depth)
    return Partials(PartialsPlace.SHARED, 0, steps, slice_bytes), 0, slices * slice_bytes
