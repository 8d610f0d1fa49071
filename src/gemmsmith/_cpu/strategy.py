"""How an algorithm describes its way through a problem: one kernel, and blocks to feed it."""

from collections.abc import Callable
from typing import NamedTuple

from .._problem import Problem
from .kernels.dots import Dots
from .kernels.lanes import Lanes
from .kernels.product import Product
from .kernels.sum import Sum

MainKernel = Product | Dots | Lanes | Sum


class Blocking(NamedTuple):
    """`depth` and `slices` set the order of the sums, so they follow from the problem alone."""

    rows: int  # the most in one kernel call
    cols: int
    depth: int
    row_unit: int = 1  # threads divide the work at multiples of these
    col_unit: int = 1
    item_unit: int = 1
    slices: int = 0  # of k, each with its own partial result; 0: k is not split
    cuts_rows_first: bool = False  # or else tasks stay near square
    packs_a: bool = False
    packs_b: bool = False


class Strategy(NamedTuple):
    name: str
    problem: Problem  # turned the way that the kernel sees it
    kernel: MainKernel  # its `known` is filled in later
    blocking: Blocking
    cycles: float  # on one thread; it must not follow `is_hot`, or bits could change
    story: Callable[[], list[str]]
    variant: str = ""
    gains_from_sizes: bool = True  # compiling them in makes it quicker
    scratch_bytes: int = 0  # that the kernel itself uses
