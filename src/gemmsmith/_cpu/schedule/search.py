"""Turns a strategy for the product of queries and points into the steps of a search."""

from typing import NamedTuple

from ..._core.operands import Operands
from ..._core.problem import Problem
from ..._core.search import Metric
from ..jit.compiler import Kernel, KernelAddress
from ..jit.records import AT_RUN_TIME
from ..jit.values import ceil_div, round_up
from ..kernels.abi import Box, Geometry, Steps
from ..kernels.driver import Extent
from ..kernels.estimates import slack_word
from ..kernels.formula import KeepBest
from ..kernels.microkernel import Microkernel
from ..kernels.search.admit import Admit
from ..kernels.search.layout import Method, Offsets, Search, Tasks, Vectors
from ..kernels.search.measure import Measure
from ..kernels.search.rank import Rank
from ..kernels.search.scan import PointScan
from ..kernels.selection import STATE_BYTES, Selection
from ..machine.hardware import LINE
from ..machine.tuned import LONGEST_TASK_CYCLES
from . import packing
from .assembly import Step, Work
from .driving import driven, schedule_of
from .geometry import general_steps
from .groups import Tables
from .strategy import Strategy


class Sweep(NamedTuple):
    """A planned search. The strategy's `slices` cut the points, not the terms of a sum."""

    strategy: Strategy  # its problem has the scores as `c`, and the indices as `out`
    method: Method
    neighbours: int
    threads: int


def work_of(sweep: Sweep) -> Work:
    strategy, method = sweep.strategy, sweep.method
    problem, blocking, family = strategy.problem, strategy.blocking, strategy.kernel.family
    number, sink = method.estimates.number, strategy.kernel.formula.epilogue.sink
    assert isinstance(sink, KeepBest)
    copy_row = round_up(problem.k * method.term.size, LINE) | LINE  # odd, to meet every cache set

    geometry, known = _geometries(problem, method, copy_row)
    block = Extent(1, blocking.mc, blocking.nc, problem.k)
    tables = Tables(problem, block, block, aligns_results=True)
    kernel, _, panels, used = packing.packed(strategy, Box(known, panel=AT_RUN_TIME), block, tables)
    called: Kernel = kernel
    if isinstance(kernel, Microkernel):
        called = Measure(family, method.metric, number.by(kernel.tile.nr), method.is_exact)
    schedule = schedule_of(problem, geometry, called, block, block, False)._replace(b=panels)
    driver, used = driven(problem, schedule, tables, used)

    terms_bytes = blocking.nc * number.size * blocking.packs_b
    offsets = []
    for size in Offsets(copy_row, blocking.mc * copy_row, blocking.mc * STATE_BYTES, terms_bytes):
        offsets.append(used)
        used += round_up(size, LINE)

    bands, blocks = schedule.tasks.rows, schedule.tasks.cols
    slice_blocks = ceil_div(blocks, blocking.slices)
    slices = ceil_div(blocks, slice_blocks)
    rounds = int(strategy.cycles / (bands * slices) / LONGEST_TASK_CYCLES) + 1
    round_blocks = ceil_div(slice_blocks, rounds)
    queries, points = problem.factors
    search = Search(
        Selection(
            KernelAddress(Admit(family, method, sink.tile_cols)),
            slack_word(number, 0 if method.is_exact else problem.k),
        ),
        *(
            KernelAddress(kernel),
            KernelAddress(driver.kernel),
            problem.m,
            problem.n,
            sweep.neighbours,
        ),
        Vectors(problem.k, Steps(0, queries.row, queries.col), Steps(0, points.col, points.row)),
        copy_row,
        Tasks(blocking.mc, blocking.nc, blocks, slices, slice_blocks, round_blocks),
        Offsets(*offsets),
    )
    rank = Rank(family, method.keeping, method.metric is not Metric.L2)
    return Work(
        [
            Step(PointScan(family, method), bands * slices, (search, *driver.params)),
            Step(rank, bands, search),
        ],
        closing_steps=1,
        rounds=ceil_div(slice_blocks, round_blocks),
        threads=min(sweep.threads, bands * slices),
        private_bytes=used,
        shared_bytes=(slices - 1) * problem.m * sweep.neighbours * method.keeping.entry_bytes,
        cycles=strategy.cycles,
    )


def _geometries(problem: Problem, method: Method, copy_row: int) -> tuple[Geometry, Geometry]:
    """As the driver reads it, and as the tile has it compiled in. The sink gives the roles."""
    size, points = method.estimates.size, problem.factors[1]
    steps = Operands(
        a=Steps(0, copy_row, size),
        b=Steps(0, points.row, points.col),
        c=Steps(0, 0, size),
        bias=Steps(0, 0, 1),
        weights=Steps(0, size, 0),
        out=Steps(0, STATE_BYTES, 0),
    )
    geometry = Geometry(1, problem.m, problem.n, problem.k, steps)
    known = Geometry(1, k=method.vectors.width, steps=steps)
    if method.vectors.width is AT_RUN_TIME:
        known = known.with_steps(a=Steps(0, AT_RUN_TIME, size))
    return geometry, known.with_steps(b=general_steps(points))
