"""A problem's sizes and strides as kernels read them, and which of them are compiled in."""

from ..._core.problem import Operand, Problem
from ..jit.records import AT_RUN_TIME
from ..kernels.abi import NO_STEPS, Geometry, Steps, Traits


def geometry_of(problem: Problem) -> Geometry:
    """Along the innermost batch axis."""
    steps = problem.operands.map(
        lambda x: Steps(x.batch[-1] if x.batch else 0, x.row, x.col) if x else NO_STEPS
    )
    count = problem.batch[-1] if problem.batch else 1
    return Geometry(count, problem.m, problem.n, problem.k, steps)


def general_geometry(problem: Problem, traits: Traits | None = None) -> Geometry:
    """Fixes only what changes the instructions: which axis is dense, and which is broadcast."""
    across = traits and traits.runs_across_stack
    geometry = Geometry(steps=problem.operands.map(_steps_across if across else general_steps))
    return geometry.with_steps(a=Steps()) if traits and traits.broadcasts_a else geometry


def _steps_across(operand: Operand | None) -> Steps:
    steps = general_steps(operand)
    is_one_load = operand and operand.batch[-1] in (0, operand.dtype.itemsize)
    return steps._replace(batch=operand.batch[-1]) if operand and is_one_load else steps


def general_steps(operand: Operand | None) -> Steps:
    if operand is None:
        return NO_STEPS
    if operand.has_dense_rows:
        return Steps(col=operand.col)
    row = operand.row if operand.has_dense_columns else AT_RUN_TIME
    return Steps(row=row, col=0 if operand.col == 0 else AT_RUN_TIME)
