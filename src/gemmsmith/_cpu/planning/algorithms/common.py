"""Choices that several product algorithms make in the same way."""

from ...._core.problem import Problem
from ...kernels.formula import Formula
from ...machine.model import Machine
from ...schedule.groups import unit_of

# These bound the rounding error, so no CPU has its own. About SUM_DEPTH terms are added one after
# another, and then the blocks' sums are added up: for float32, in float64 if there are many.
SUM_DEPTH = 256
_MAX_NARROW_TERMS, _MAX_NARROW_BLOCKS = 1 << 15, 512


def sums_wide(problem: Problem, formula: Formula, kc: int = SUM_DEPTH) -> bool:
    """Whether so many float32 blocks of that depth are added that their sum needs float64."""
    most = min(_MAX_NARROW_TERMS, _MAX_NARROW_BLOCKS * kc)
    return formula.sums.is_float and formula.sums.bits == 32 and problem.k > most


def kc_unit(problem: Problem) -> int:
    """Suits the unrolled loop, the grouping instructions, and the runs in a group of axes."""
    return max(4, unit_of(problem, "depth"))


def prefetched_rows(machine: Machine, problem: Problem, mr: int) -> int:
    """How many of a's next rows a tile may ask for, without evicting its own."""
    a = problem.factors[0]
    if a.has_groups:
        return 0
    has_set_conflicts = machine.shares_sets(a.row)
    return 0 if has_set_conflicts and machine.tuned.memory.prefetches_into_l1 else mr


def is_triangular(machine: Machine, problem: Problem) -> bool:
    """Whether to compute only the lower triangle of the result."""
    tuned, n = machine.tuned.tiles, problem.n
    is_large = n >= tuned.triangle_side and n * problem.k >= tuned.triangle_elements
    return problem.is_symmetric and is_large


def tile_story(mr: int, nr: int, terms: int) -> str:
    return f"Tiles of {mr} x {nr} results stay in registers for {terms} terms at a time."
