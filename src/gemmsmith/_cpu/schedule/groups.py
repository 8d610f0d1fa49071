"""Tables of offsets, for the operands whose rows or columns are a group of axes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._core.operands import WEIGHTS, A, B, Operands
from ..._core.problem import LONG_RUN, Group, Problem
from ..jit.values import I64, round_up
from ..kernels.abi import Steps
from ..kernels.driver import Extent, TableSpec
from ..kernels.offsets import GroupAxis, Tabled
from ..machine.hardware import LINE
from .strategy import Strategy

_LONGEST_RUN = 16  # no kernel gains from knowing of a longer one
_LONGEST_TABLE = 1 << 13  # so that the tables stay cached, whatever the problem's size
_SPARE_ENTRIES = 64  # prefetches look a little way past the end of a block


class _Found(NamedTuple):
    role: int
    direction: str  # a field of Steps
    dimension: str  # a field of Extent
    group: Group
    is_dense: bool  # along its fastest axis

    @property
    def run(self) -> int:
        return math.gcd(self.group[-1][0], _LONGEST_RUN) if self.is_dense else 1


def _groups_of(problem: Problem) -> Iterator[_Found]:
    along_k = {A: ("rows", "depth"), B: ("depth", "cols"), WEIGHTS: ("depth", "")}
    for role, x in enumerate(problem.operands):
        if x and x.has_groups:
            down, across = along_k[role] if problem.b and role in along_k else ("rows", "cols")
            if x.row_group:
                yield _Found(role, "row", down, x.row_group, x.row == x.dtype.itemsize)
            if x.col_group:
                yield _Found(role, "col", across, x.col_group, x.col == x.dtype.itemsize)


def unit_of(problem: Problem, dimension: str) -> int:
    """Blocks that start at multiples of this keep the runs of neighbouring elements whole."""
    return max((x.run for x in _groups_of(problem) if x.dimension == dimension), default=1)


def with_whole_runs(strategy: Strategy) -> Strategy:
    """Rounds the blocks of the result. The algorithms round kc, since it orders the sums."""
    problem, blocking = strategy.problem, strategy.blocking
    if not problem.has_groups:
        return strategy
    row_unit = math.lcm(blocking.row_unit, unit_of(problem, "rows"))
    col_unit = math.lcm(blocking.col_unit, unit_of(problem, "cols"))
    blocking = blocking._replace(
        mc=round_up(min(blocking.mc, _LONGEST_TABLE), row_unit),
        nc=round_up(min(blocking.nc, _LONGEST_TABLE), col_unit),
        row_unit=row_unit,
        col_unit=col_unit,
    )
    return strategy._replace(blocking=blocking)


class Tables:
    """For a problem that is cut into these tasks, and those into these kernel calls."""

    def __init__(self, problem: Problem, task: Extent, call: Extent, aligns_results: bool) -> None:
        self._found, self._call = list(_groups_of(problem)), call._asdict()
        sizes = Extent(problem.count, problem.m, problem.n, problem.k)
        # What the start of every block is a multiple of; zero if there is only one.
        starts = [
            math.gcd(*(step for step in steps if step < size))
            for size, *steps in zip(sizes, task, call, strict=True)
        ]
        self._starts = Extent(*starts)._replace(**{} if aligns_results else {"cols": 1})._asdict()

    @property
    def specs(self) -> tuple[TableSpec, ...]:
        return tuple(TableSpec(x.role, x.direction, len(x.group)) for x in self._found)

    def marked(self, steps: Operands[Steps]) -> Operands[Steps]:
        """The strides that a kernel compiles in, with a mark in place of each group."""
        for x in self._found:
            run = math.gcd(x.run, self._starts[x.dimension])
            is_long = x.is_dense and x.group[-1][0] >= LONG_RUN and run < _LONGEST_RUN
            own = steps[x.role]._replace(**{x.direction: Tabled(run, is_long)})
            steps = steps.replaced(x.role, own)
        return steps

    def placed(self, offset: int) -> tuple[list[Any], int]:
        """The driver's records for tables from this offset in scratch, and where they end."""
        records: list[Any] = []
        for x in self._found:
            records += [offset, *(GroupAxis(*axis) for axis in x.group)]
            offset += round_up((self._call[x.dimension] + _SPARE_ENTRIES) * I64.size, LINE)
        return records, offset
