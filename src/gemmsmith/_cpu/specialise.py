"""Decides which sizes and strides are compiled into a kernel, and when."""

from .._problem import Operand, Problem
from .jit import compiler
from .jit.records import AT_RUN_TIME
from .kernels.abi import Geometry, Steps
from .kernels.product import Product

# About 30 ms, a typical compile. A shape gets its own kernel once it has run for that long.
COMPILE_CYCLES = 100_000_000
_CALL_CYCLES = 500
# Code is never unloaded. Past this many kernels, shapes keep to the general ones.
_MOST_KERNELS = 4096


def may_specialise() -> bool:
    return compiler.statistics.loaded < _MOST_KERNELS


def calls_until_hot(cycles: float) -> int:
    return max(2, int(COMPILE_CYCLES / (cycles + _CALL_CYCLES)))


def geometry_of(problem: Problem) -> Geometry:
    """Along the innermost batch axis."""
    steps = (
        Steps(x.batch[-1] if x.batch else 0, x.row, x.col) if x else Steps(0, 0, 0)
        for x in problem.operands
    )
    count = problem.batch[-1] if problem.batch else 1
    return Geometry(count, problem.m, problem.n, problem.k, *steps)


def general_geometry(problem: Problem, kernel: object = None) -> Geometry:
    """Fixes only what changes the instructions: which axis is dense, and which is broadcast."""
    geometry = Geometry(*[AT_RUN_TIME] * 4, *map(general_steps, problem.operands))
    if isinstance(kernel, Product) and not kernel.panel_width:
        return geometry._replace(a=Steps())  # it is read an element at a time in any case
    return geometry


def general_steps(operand: Operand | None) -> Steps:
    if operand is None:
        return Steps(0, 0, 0)
    if operand.has_dense_rows:
        return Steps(col=operand.col)
    row = operand.row if operand.has_dense_columns else AT_RUN_TIME
    return Steps(row=row, col=0 if operand.col == 0 else AT_RUN_TIME)
