"""Choices that several product algorithms make in the same way."""

from ..._problem import Problem
from ..kernels.formula import Formula

# No more terms than this are added one after another; blocks of them are then added up.
SUM_DEPTH = 256
_WIDE_DEPTH = 1 << 15
_TRIANGLE_SIDE = 24  # below this, tiles that straddle the diagonal leave too little to skip


def sums_wide(problem: Problem, formula: Formula) -> bool:
    """Whether so many float32 blocks are added that their sum needs float64."""
    return formula.sums.is_float and formula.sums.bits == 32 and problem.k > _WIDE_DEPTH


def is_triangular(problem: Problem) -> bool:
    return problem.is_symmetric and problem.n >= _TRIANGLE_SIDE and problem.n * problem.k >= 4096
