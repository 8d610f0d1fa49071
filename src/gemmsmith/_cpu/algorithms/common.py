"""Choices that several product algorithms make in the same way."""

from ..._problem import Problem
from .. import costs
from ..families import Family
from ..kernels.formula import Formula

# About this many terms are added one after another; blocks of them are then added up.
SUM_DEPTH = 256
STREAMS = 16  # rows in flight; hardware prefetchers follow about this many
SHORT_ROW_BYTES = 512  # up to here, the hardware follows the rows as one stream
_WIDE_DEPTH, _MOST_BLOCKS = 1 << 15, 512
_TRIANGLE_SIDE = 24  # below this, tiles that straddle the diagonal leave too little to skip


def sums_wide(problem: Problem, formula: Formula, depth: int = SUM_DEPTH) -> bool:
    """Whether so many float32 blocks of that depth are added that their sum needs float64."""
    most = min(_WIDE_DEPTH, _MOST_BLOCKS * depth)
    return formula.sums.is_float and formula.sums.bits == 32 and problem.k > most


def prefetched_rows(problem: Problem, family: Family, rows: int) -> int:
    """How many of a's next rows a tile with this many may ask for.

    Zen 3 prefetches into L1, where rows in the same sets as the tile's own cost up to a third.
    """
    return 0 if family.needs_l1 and costs.shares_sets(problem.factors[0].row) else rows


def is_triangular(problem: Problem) -> bool:
    return problem.is_symmetric and problem.n >= _TRIANGLE_SIDE and problem.n * problem.k >= 4096
