"""Packs the factors once for all threads, where each task would otherwise pack them again.

Each round starts with a step for each packed factor, which copies that round's terms into shared
scratch. The product's tasks then only read. Tasks are drawn as ever, so none waits for a thread
that has not started.
"""

from ..jit.values import ceil_div, round_up
from ..kernels.driver import Extent, Packing, Schedule
from ..kernels.microkernel import Microkernel
from ..machine.hardware import LINE
from ..machine.model import Machine
from .division import balanced, repacking_share
from .driving import NO_PACKING
from .packing import panel_bytes, row_bytes
from .strategy import Strategy

_MAX_BYTES = 64 << 20


def repay(machine: Machine, strategy: Strategy, task: Extent, has_rounds: bool) -> bool:
    """Whether to share, given the tasks that the threads would have with copies of their own."""
    problem, blocking = strategy.problem, strategy.blocking
    if not isinstance(strategy.kernel, Microkernel) or problem.batch or problem.has_groups:
        return False
    if problem.dtype.kind == "b":  # its tasks stop early, and pack nothing more
        return False
    if repacking_share(machine, strategy, task) <= machine.tuned.threads.max_repacking:
        return False
    blocks = 1 if has_rounds else ceil_div(task.depth, blocking.kc)
    return blocks * _bytes_per_block(strategy, task) <= _MAX_BYTES


def _bytes_per_block(strategy: Strategy, task: Extent) -> int:
    """For one block of k in every slice; no less than the copies really take."""
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    assert isinstance(kernel, Microkernel)
    a = blocking.packs_a * problem.m * row_bytes(strategy, is_k_known=False)
    b = blocking.packs_b * ceil_div(problem.n, kernel.tile.nr) * panel_bytes(strategy)
    return (a + b) * ceil_div(problem.k, task.depth)


def max_round_depth(machine: Machine, strategy: Strategy, task: Extent, threads: int) -> int:
    """So that a round's copies are still cached when they are read."""
    room = min(max(threads * machine.caches.l2, machine.caches.l3 // 2), _MAX_BYTES)
    return max(1, room // _bytes_per_block(strategy, task)) * strategy.blocking.kc


def scheduled(
    strategy: Strategy, main: Schedule, threads: int, offset: int
) -> tuple[list[Schedule], int]:
    """Those that pack, then the product's; and the shared bytes, with `offset` taken before."""
    problem, blocking, kernel = strategy.problem, strategy.blocking, strategy.kernel
    assert isinstance(kernel, Microkernel)
    slices, m, n = main.tasks.depth, problem.m, problem.n
    blocks = slices * ceil_div(main.round_depth, blocking.kc)
    pieces, used = ceil_div(threads, slices), round_up(offset, LINE)

    def shared(own: Packing, lines: int, width: int) -> Packing:
        nonlocal used
        packing = own._replace(offset=used, width=width, block=ceil_div(lines, width) * own.panel)
        used += blocks * packing.block
        return packing

    def copying(rows: int, cols: int, a: Packing, b: Packing) -> Schedule:
        task = main.task._replace(rows=rows, cols=cols)
        tasks = main.tasks._replace(rows=ceil_div(m, rows), cols=ceil_div(n, cols))
        call = main.call._replace(rows=rows, cols=cols)
        return main._replace(kernel=0, tasks=tasks, task=task, call=call, a=a, b=b, is_lower=0)

    schedules, a, b = [], main.a, main.b
    if blocking.packs_a:
        a = shared(a, m, 1)
        schedules.append(
            copying(balanced(m, ceil_div(m, pieces), blocking.row_unit), n, a, NO_PACKING)
        )
    if blocking.packs_b:
        b = shared(b, n, kernel.tile.nr)
        schedules.append(
            copying(m, balanced(n, ceil_div(n, pieces), blocking.col_unit), NO_PACKING, b)
        )
    return [*schedules, main._replace(a=a._replace(kernel=0), b=b._replace(kernel=0))], used
