"""The packed copies of the factors: their kernels, and their places in a thread's scratch."""

from typing import Any

from ..._core.operands import Operands
from ..._core.problem import Operand, Problem
from ..jit.compiler import Kernel, KernelAddress
from ..jit.records import AT_RUN_TIME
from ..jit.values import ceil_div, round_up
from ..kernels.abi import NO_STEPS, Box, Steps
from ..kernels.bilinear import Bilinear
from ..kernels.dots import Dots
from ..kernels.driver import Extent, Packing
from ..kernels.formula import Input
from ..kernels.microkernel import Microkernel
from ..kernels.offsets import Tabled
from ..kernels.pack import Pack, PackArguments
from ..kernels.pack_groups import PackPanelGroups, PackRowGroups
from ..kernels.pack_rounded import SPARE_BYTES, PackRounded
from ..kernels.pack_sums import PackSums
from ..kernels.prefetching import Ahead
from ..machine.hardware import LINE
from .driving import NO_PACKING
from .geometry import general_steps
from .groups import Tables
from .strategy import MainKernel, Strategy

_COMMON_ROW_BYTES = 2048


def stored_width(b: Operand) -> int:
    """Of the panels that gs.pack made; 0 for a plain operand."""
    return b.panels.width if b.panels else 0


def packed(
    strategy: Strategy, known: Box, call: Extent, tables: Tables
) -> tuple[MainKernel, Packing, Packing, int]:
    """The kernel as it must be to read the copies, how to make each, and the scratch used."""
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    if isinstance(kernel, Bilinear):
        return _packed_sums(kernel, problem, known, call)
    a = b = NO_PACKING
    used = 0 if blocking.packs_b else round_up(strategy.scratch_bytes, LINE)
    if not isinstance(kernel, Microkernel | Dots):
        return kernel._replace(known=known), a, b, used
    geometry, formula = known.geometry, kernel.formula
    if isinstance(kernel, Microkernel):
        kernel = _with_prefetches_spread(kernel, call)
    sources = tables.marked(problem.operands.map(general_steps))

    if blocking.packs_b:
        assert isinstance(kernel, Microkernel)
        copy, width = formula.converted(formula.factors[1]), kernel.tile.nr
        row = width * copy.format.size
        packer = _panel_packer(kernel, problem.factors[1], sources)
        b = _private(packer, used, panel_bytes(strategy))
        used += ceil_div(call.cols, width) * b.panel
        geometry = geometry.with_steps(b=Steps(0, row, copy.format.size))
        geometry = geometry if problem.is_quantized else geometry.with_steps(weights=NO_STEPS)
        formula = formula.with_operands(b=copy, weights=None)
        prefetch = kernel.prefetch._replace(b=Ahead())
        kernel = kernel._replace(panel_width=width, stages_b=False, prefetch=prefetch)
    elif panels := problem.factors[1].panels:
        b = b._replace(panel=panels.panel_bytes)
        geometry = geometry.with_steps(b=Steps(0, panels.row, panels.col))
        if panels.is_grouped:
            formula = formula.with_operands(b=formula.converted(formula.factors[1]))

    if blocking.packs_a:
        copy = formula.converted(formula.factors[0])
        row = row_bytes(strategy, is_k_known=isinstance(geometry.k, int))
        a = _private(_row_packer(strategy.kernel, sources.a), used, row)
        used += call.rows * row
        geometry = geometry.with_steps(a=Steps(0, row, copy.format.size))
        formula = formula.with_operands(a=copy)
        if isinstance(kernel, Microkernel):
            # A thread's own copy is still in its cache.
            next_rows = kernel.prefetch.next_rows * blocking.shares_copies
            kernel = kernel._replace(
                prefetch=kernel.prefetch._replace(a=Ahead(), next_rows=next_rows)
            )
    known = known._replace(geometry=geometry)
    return kernel._replace(formula=formula, known=known), a, b, used


def _with_prefetches_spread(kernel: Microkernel, call: Extent) -> Microkernel:
    """With enough tiles in a row, each asks for only one of a's next rows."""
    if not kernel.panel_width or call.cols < kernel.tile.mr * kernel.tile.nr:
        return kernel
    next_rows = min(kernel.prefetch.next_rows, 1)
    return kernel._replace(prefetch=kernel.prefetch._replace(next_rows=next_rows))


def _depth(strategy: Strategy) -> int:
    """Of one block, in groups of terms."""
    grouping = strategy.kernel.formula.grouping
    return ceil_div(min(strategy.blocking.kc, strategy.problem.k), grouping.size if grouping else 1)


def panel_bytes(strategy: Strategy) -> int:
    """From one panel of b's copy to the next."""
    kernel, formula = strategy.kernel, strategy.kernel.formula
    assert isinstance(kernel, Microkernel)
    rows = _depth(strategy) + bool(formula.grouping and formula.grouping.flips_a)
    return _odd(rows * kernel.tile.nr * formula.converted(formula.factors[1]).format.size)


def row_bytes(strategy: Strategy, is_k_known: bool) -> int:
    """From one row of a's copy to the next."""
    formula = strategy.kernel.formula
    row = _depth(strategy) * formula.converted(formula.factors[0]).format.size
    row += SPARE_BYTES * formula.rounds_a
    # The kernel has this length compiled in, so one that serves every k needs a common one.
    return _odd(row if is_k_known and row < 256 else round_up(row, _COMMON_ROW_BYTES))


def _private(packer: Kernel, offset: int, panel: int) -> Packing:
    return NO_PACKING._replace(kernel=KernelAddress(packer), offset=offset, panel=panel)


def _packed_sums(
    kernel: Bilinear, problem: Problem, known: Box, call: Extent
) -> tuple[MainKernel, Packing, Packing, int]:
    panels, packings, used = kernel.panels, [], round_up(kernel.scratch_bytes, LINE)
    counts = ceil_div(call.rows, panels.tile.mr), ceil_div(call.cols, panels.tile.nr)
    for x, count, is_a in zip(problem.factors, counts, (True, False), strict=True):
        formula = kernel.formula.with_operands(b=Input.of(x)).for_packing()
        block = _block(general_steps(x))
        packer = PackSums(kernel.family, formula, block, panels, is_a, x.is_conjugated)
        packings.append(_private(packer, used, panels.size(is_a)))
        used += (count + 1) * panels.size(is_a)  # the packer needs a panel's room to spare
    a, b = packings
    geometry = known.geometry.with_steps(a=NO_STEPS, b=NO_STEPS)
    return kernel._replace(known=known._replace(geometry=geometry)), a, b, used


def _odd(size: int) -> int:
    """Room that is an odd number of lines, so that such pieces meet every cache set."""
    return round_up(size, LINE) | LINE


def _block(steps: Steps, weight_step: Any = AT_RUN_TIME) -> PackArguments:
    unknown = PackArguments(*[AT_RUN_TIME] * len(PackArguments._fields))
    return unknown._replace(steps=steps, weight_step=weight_step)


def _panel_packer(kernel: Microkernel, b: Operand, sources: Operands[Steps]) -> Kernel:
    steps = Steps(0, b.panels.row, b.panels.col) if b.panels else sources.b
    weight_step = sources.weights.row
    block = _block(steps, weight_step if isinstance(weight_step, Tabled) else AT_RUN_TIME)
    family, formula, tile = kernel.family, kernel.formula, kernel.tile
    if formula.grouping:
        source = formula.factors[1].format
        return PackPanelGroups(family, source, formula.grouping, block, tile.nr, stored_width(b))
    return Pack(family, formula.for_packing(), block, tile.lanes, tile.nr, stored_width(b))


def _row_packer(kernel: MainKernel, a: Steps) -> Kernel:
    family, formula = kernel.family, kernel.formula
    if formula.grouping and formula.rounds_a:
        source, flips = formula.factors[0].format, formula.grouping.flips_a
        return PackRounded(family, source, formula.accumulator, flips, _block(a))
    if formula.grouping:
        return PackRowGroups(family, formula.factors[0].format, formula.grouping, _block(a))
    lanes = max(1, family.vector_bytes // max(formula.converted(formula.factors[0]).format.size, 4))
    as_b = formula.with_operands(b=formula.operands.a, weights=None)
    return Pack(family, as_b.for_packing(), _block(a), lanes, 0, 0)
