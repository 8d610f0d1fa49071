"""The packed copies of the factors: their kernels, and their places in a thread's scratch."""

from .._call import STORED_PANEL_BYTES
from .._problem import Operand
from .hardware import LINE
from .jit.compiler import address_of
from .jit.records import AT_RUN_TIME
from .jit.values import ceil_div, round_up
from .kernels.abi import Box, Steps
from .kernels.driver import Extent, Packing
from .kernels.formula import Formula
from .kernels.pack import Block, Pack
from .kernels.product import Product
from .specialise import general_steps
from .strategy import MainKernel, Strategy


def packed(
    strategy: Strategy, known: Box, call: Extent
) -> tuple[MainKernel, Packing, Packing, int]:
    """The kernel as it must be to read the copies, how to make each, and the scratch used."""
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    a = b = Packing(0, 0, 0)
    geometry, formula = known.geometry, kernel.formula
    used = 0 if blocking.packs_b else round_up(strategy.scratch_bytes, LINE)
    if problem.b and problem.b.is_packed:
        b = b._replace(panel=problem.k * STORED_PANEL_BYTES)
        geometry = geometry._replace(b=Steps(0, STORED_PANEL_BYTES, problem.b.dtype.itemsize))
    if blocking.packs_b:
        assert isinstance(kernel, Product)
        copy, tile = formula.converted(formula.factors[1]), kernel.tile
        row = tile.width * copy.format.size
        packer = _packer(kernel, kernel.formula, problem.factors[1], tile.lanes, tile.width)
        # An odd number of lines, or the packer's stores would all fall into one cache set.
        b = Packing(
            address_of(packer), used, round_up(min(call.depth, problem.k) * row, LINE) | LINE
        )
        used += ceil_div(call.cols, tile.width) * b.panel
        geometry = geometry._replace(b=Steps(0, row, copy.format.size), weights=Steps(0, 0, 0))
        formula = formula._replace(b=copy, weights=None)
        kernel = kernel._replace(
            panel_width=tile.width, stages_b=False, prefetch=kernel.prefetch._replace(b=0)
        )
    if blocking.packs_a:
        assert isinstance(kernel, Product)
        copy = formula.converted(formula.factors[0])
        lanes = max(1, kernel.family.vector_bytes // max(copy.format.size, 4))
        as_b = kernel.formula._replace(b=kernel.formula.a, weights=None)
        # Few different lengths, because the kernel has this one compiled in.
        depth = min(call.depth, problem.k)
        row = (
            round_up(depth * copy.format.size, LINE if depth * copy.format.size < 1024 else 1024)
            | LINE
        )
        a = Packing(address_of(_packer(kernel, as_b, problem.factors[0], lanes, 0)), used, row)
        used += call.rows * row
        geometry = geometry._replace(a=Steps(0, row, copy.format.size))
        formula = formula._replace(a=copy)
        kernel = kernel._replace(prefetch=kernel.prefetch._replace(a=0, next_rows=False))
    return kernel._replace(formula=formula, known=known._replace(geometry=geometry)), a, b, used


def _packer(kernel: Product, formula: Formula, source: Operand, lanes: int, width: int) -> Pack:
    unknown = Block(*[AT_RUN_TIME] * len(Block._fields))
    return Pack(
        kernel.family,
        formula.for_packing(),
        unknown._replace(steps=general_steps(source)),
        lanes,
        width,
    )
