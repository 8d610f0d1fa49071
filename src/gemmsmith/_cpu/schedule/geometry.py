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
    geometry = Geometry(steps=problem.operands.map(general_steps))
    return geometry.with_steps(a=Steps()) if traits and traits.broadcasts_a else geometry


def general_steps(operand: Operand | None) -> Steps:
    if operand is None:
        return NO_STEPS
    if operand.has_dense_rows:
        return Steps(col=operand.col)
    row = operand.row if operand.has_dense_columns else AT_RUN_TIME
    return Steps(row=row, col=0 if operand.col == 0 else AT_RUN_TIME)
