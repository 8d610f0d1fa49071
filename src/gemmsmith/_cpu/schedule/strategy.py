"""How an algorithm describes its way through a problem: one kernel, and blocks to feed it."""

from collections.abc import Callable
from typing import NamedTuple

from ..._core.problem import Problem
from ..kernels.bilinear import Bilinear
from ..kernels.dots import Dots
from ..kernels.lanes import Lanes
from ..kernels.microkernel import Microkernel
from ..kernels.sum import Sum

MainKernel = Microkernel | Bilinear | Dots | Lanes | Sum


class Blocking(NamedTuple):
    """`kc` and `slices` set the order of the sums, so they follow from the problem alone."""

    mc: int  # the most rows in one kernel call
    nc: int  # columns
    kc: int  # terms
    row_unit: int = 1  # threads divide the work at multiples of these
    col_unit: int = 1
    item_unit: int = 1
    slices: int = 0  # for split-k, each with its own partial result; 0: k is not split
    cuts_rows_first: bool = False  # or else tasks stay near square
    packs_a: bool = False
    packs_b: bool = False
    shares_copies: bool = False  # what is packed is packed once, for all threads


class Cost(NamedTuple):
    """Estimated cycles for the whole problem on one thread.

    It follows neither threads nor how hot a shape is, or the choice, and so the bits, could.
    """

    arithmetic: float  # the kernel's own, with its operands in the caches
    packing: float = 0
    memory: float = 0  # to stream the operands once
    stalls: float = 0  # for memory that is not read as a stream

    @property
    def cycles(self) -> float:
        return sum(self)


class Rule(NamedTuple):
    """Ranks a strategy better than its cost does, for a reason that the estimate cannot see."""

    weight: float = 1
    reason: str = ""


class Strategy(NamedTuple):
    name: str
    problem: Problem  # as the kernel sees it, so perhaps transposed
    kernel: MainKernel  # the schedule fills in its `known`
    blocking: Blocking
    cost: Cost
    story: Callable[[], list[str]]  # a few sentences for `print(plan)`
    variant: str = ""
    gains_from_sizes: bool = True  # compiling them in makes it quicker
    scratch_bytes: int = 0  # that the kernel itself uses
    rule: Rule = Rule()

    @property
    def cycles(self) -> float:
        return self.cost.cycles

    @property
    def flushes_subnormals(self) -> bool:
        grouping = self.kernel.formula.grouping
        return bool(grouping and grouping.flushes_subnormals)

    @property
    def rank(self) -> float:
        return self.cycles * self.rule.weight
