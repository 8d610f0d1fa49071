"""Passes over the result once the products are done: merging split-k's slices, and mirroring."""

from typing import Any

from ..._core.operands import Operands
from ..._core.problem import Problem
from ..kernels.abi import NO_STEPS, UNKNOWN_BOX, Geometry, Steps
from ..kernels.driver import Schedule
from ..kernels.merge import Merge
from ..kernels.mirror import Mirror
from ..machine.model import Machine
from . import partial_sums
from .assembly import Step
from .division import task_size, useful_threads
from .driving import NO_PACKING, driven, schedule_of
from .geometry import general_geometry, general_steps, geometry_of
from .groups import Tables
from .strategy import Blocking, Cost, Strategy

UNIT = 16


_Pass = tuple[Step, int]  # and the private scratch that it takes


def closing_steps(
    machine: Machine, strategy: Strategy, main: Schedule, threads: int
) -> list[_Pass]:
    passes = []
    if strategy.blocking.slices:
        passes.append(_merging(machine, strategy, main, threads))
    if _needs_mirror(strategy):
        passes.append(_mirroring(machine, strategy, threads))
    return passes


def _needs_mirror(strategy: Strategy) -> bool:
    """Plain real sums come out symmetric by themselves: each pair has the same terms in order."""
    problem = strategy.problem
    if not problem.is_symmetric or problem.b is None:
        return False
    is_hermitian_gram = problem.is_gram and problem.b.dtype.kind == "c"
    return strategy.kernel.traits.is_lower or is_hermitian_gram or problem.weights is not None


def _one_pass(
    machine: Machine,
    strategy: Strategy,
    kernel: Merge | Mirror,
    terms: int,
    threads: int,
    **changes: Any,
) -> _Pass:
    """Over the result, with this many terms for each element. `changes` go to its Schedule."""
    problem = _results_of(strategy)._replace(k=terms)
    cycles = problem.count * problem.m * problem.n * terms
    side = machine.tuned.closing_block_side
    blocking = Blocking(side, side, terms, UNIT, UNIT)
    sweep = strategy._replace(problem=problem, blocking=blocking, cost=Cost(cycles))
    threads = useful_threads(machine, cycles, threads)
    task = task_size(machine, sweep, threads, side, has_rounds=False)
    tables, known = Tables(problem, task, task, aligns_results=True), kernel.known.geometry
    known = known._replace(steps=tables.marked(known.steps))
    kernel = kernel._replace(known=kernel.known._replace(geometry=known))
    is_lower = isinstance(kernel, Mirror) or strategy.kernel.traits.is_lower
    schedule = schedule_of(problem, geometry_of(problem), kernel, task, task, is_lower)
    return driven(problem, schedule._replace(**changes), tables, 0)


def _results_of(strategy: Strategy) -> Problem:
    return strategy.problem._replace(a=None, b=None, weights=None)


def _merging(machine: Machine, strategy: Strategy, main: Schedule, threads: int) -> _Pass:
    kernel, size = strategy.kernel, partial_sums.format_for(strategy).size
    geometry = general_geometry(_results_of(strategy))
    known = UNKNOWN_BOX._replace(geometry=geometry, partial_steps=Steps(col=size))
    lanes = max(1, kernel.family.vector_bytes // size)
    merge = Merge(kernel.family, kernel.formula, known, lanes, kernel.traits.is_wide)
    between_slices = NO_PACKING._replace(panel=main.partials.slice_bytes)
    slices = main.tasks.depth
    return _one_pass(
        machine, strategy, merge, slices, threads, partials=main.partials, b=between_slices
    )


def _mirroring(machine: Machine, strategy: Strategy, threads: int) -> _Pass:
    problem, kernel = strategy.problem, strategy.kernel
    (a, b), out = problem.factors, kernel.formula.out
    steps = Operands.filled(NO_STEPS)._replace(out=general_steps(problem.out))
    mirror = Mirror(
        kernel.family,
        out,
        UNKNOWN_BOX._replace(geometry=Geometry(steps=steps)),
        lanes=max(1, kernel.family.vector_bytes // max(out.size, 4)),
        conjugates=a.is_conjugated != b.is_conjugated,
        has_real_diagonal=problem.is_gram and out.parts == 2,
    )
    return _one_pass(machine, strategy, mirror, 1, threads)
