"""Cuts a problem into tasks. No cut changes the order of a sum, so threads may influence it."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..._core.problem import Operand
from ..jit.values import ceil_div, round_up
from ..kernels.driver import Extent
from ..machine.model import Machine
from ..machine.tuned import LONGEST_TASK_CYCLES
from .strategy import Strategy

_MAX_SIMULATED = 16  # tasks for each thread; with more, a bound on the balance is close enough


def useful_threads(machine: Machine, cycles: float, allowed: int) -> int:
    return max(1, min(allowed, int(cycles / machine.tuned.threads.min_cycles)))


def balanced(size: int, most: int, unit: int = 1) -> int:
    """The length of even pieces, none longer than `most` rounded up to the unit."""
    return round_up(ceil_div(size, ceil_div(size, max(most, 1))), unit)


class Division(NamedTuple):
    """Blocks of the result, each taken for a run of the stack and for each slice of k."""

    rows: int
    cols: int
    tasks: int  # that have work in them
    balance: float  # the share of the threads' time that has work in it
    extra_work: float  # as a share of the uncut problem's

    @property
    def efficiency(self) -> float:
        return self.balance / (1 + self.extra_work)


def task_size(
    machine: Machine, strategy: Strategy, threads: int, max_rows: int, has_rounds: bool
) -> Extent:
    """`items` may exceed the innermost batch axis. Rounds shorten tasks that stay too long."""
    problem, blocking, tuned = strategy.problem, strategy.blocking, machine.tuned.threads
    k, slices = max(problem.k, 1), max(blocking.slices, 1)
    depth = balanced(k, ceil_div(k, slices), blocking.kc)
    rows = balanced(problem.m, max_rows, blocking.row_unit)
    cols = balanced(problem.n, blocking.nc, blocking.col_unit)

    shares = int(strategy.cycles / tuned.spare_task_cycles / threads)
    for_threads = threads * max(1, min(shares, tuned.max_tasks_each)) if threads > 1 else 1
    for_interrupts = int(strategy.cycles / LONGEST_TASK_CYCLES) + 1
    wanted = max(for_threads, for_interrupts)
    # Cutting the stack costs nothing, so that comes first.
    blocks = ceil_div(problem.m, rows) * ceil_div(problem.n, cols) * slices
    items = round_up(ceil_div(problem.count, ceil_div(wanted, blocks)), blocking.item_unit)
    if has_rounds:
        wanted, for_interrupts = for_threads, 1

    def is_enough(x: Division) -> bool:
        needed = wanted
        if blocking.slices:
            needed = 1  # each slice has its own part of both factors, which a cut would read twice
        elif (blocking.packs_a or blocking.packs_b) and max(
            x.rows, x.cols
        ) < tuned.large_block_side:
            needed = threads if threads <= tuned.few else 2 * threads
        return x.tasks >= min(needed, wanted) and x.balance >= tuned.min_balance

    # Few threads cannot add much work. A triangle's uneven blocks are cut until they balance.
    is_limited = threads > tuned.few and not strategy.kernel.traits.is_lower
    max_extra_work = tuned.max_extra_work if is_limited else math.inf
    tried: list[Division] = []
    repeats = ceil_div(problem.count, items), ceil_div(k, depth)
    for division in _divisions(machine, strategy, threads, rows, cols, *repeats):
        if tried and tried[-1].tasks < for_interrupts:
            tried.clear()
        elif tried and division.extra_work > max_extra_work:
            break
        tried.append(division)
        if division.tasks >= for_interrupts and is_enough(division):
            return Extent(items, division.rows, division.cols, depth)
    # None is enough. Of those that are about as quick as the best, the finest has the most spares.
    best = max(x.efficiency for x in tried)
    chosen = [x for x in tried if x.efficiency >= tuned.about_as_quick * best][-1]
    return Extent(items, chosen.rows, chosen.cols, depth)


def _divisions(
    machine: Machine, strategy: Strategy, threads: int, rows: int, cols: int, runs: int, slices: int
) -> Iterator[Division]:
    """Ever finer ones, for as long as the kernel's tiles allow."""
    problem, blocking, tuned = strategy.problem, strategy.blocking, machine.tuned.threads
    m, n = problem.m, problem.n
    first_down, first_across = ceil_div(m, rows), ceil_div(n, cols)
    a_cycles, b_cycles = _reading_cycles(machine, strategy)
    # Rows for each column of a block: with many threads, so that both factors cost as much to read.
    aspect = b_cycles * m / (a_cycles * n) if a_cycles and threads > tuned.few else 1
    while True:
        down, across = ceil_div(m, rows), ceil_div(n, cols)
        is_uneven = strategy.kernel.traits.is_lower and threads > 1
        if is_uneven and down * across > 2 * _MAX_SIMULATED * threads:
            tasks = ceil_div(down * across, 2) * runs * slices  # too many blocks to list
            balance = tasks / (tasks + threads)
        elif is_uneven:
            areas = _lower_areas(n, rows, cols)
            tasks, balance = len(areas) * runs * slices, _balance(areas, runs * slices, threads)
        else:
            tasks = down * across * runs * slices
            balance = tasks / round_up(tasks, threads)
        rereading = (down - first_down) * b_cycles + (across - first_across) * a_cycles
        rereading *= tasks / (down * across * runs * slices)
        extra_work = (rereading + tasks * tuned.task_overhead) / strategy.cycles
        yield Division(rows, cols, tasks, balance, extra_work)

        fewer_rows = _shorter(m, rows, blocking.row_unit)
        fewer_cols = _shorter(n, cols, blocking.col_unit)
        prefers_rows = blocking.cuts_rows_first or rows >= aspect * cols
        if fewer_rows < rows and (prefers_rows or fewer_cols >= cols):
            rows = fewer_rows
        elif fewer_cols < cols:
            cols = fewer_cols
        else:
            return


def repacking_share(machine: Machine, strategy: Strategy, task: Extent) -> float:
    """What such tasks add to the work by packing the same parts of the factors again."""
    problem, blocking = strategy.problem, strategy.blocking
    a_cycles, b_cycles = _reading_cycles(machine, strategy)
    again_across = ceil_div(problem.n, task.cols) - ceil_div(problem.n, blocking.nc)
    again_down = ceil_div(problem.m, task.rows) - 1
    cycles = blocking.packs_a * again_across * a_cycles + blocking.packs_b * again_down * b_cycles
    return cycles / (2 if strategy.kernel.traits.is_lower else 1) / strategy.cycles


def _reading_cycles(machine: Machine, strategy: Strategy) -> tuple[float, float]:
    """To go through all of a, and all of b, once more."""
    problem, blocking, tuned = strategy.problem, strategy.blocking, machine.tuned.threads
    if problem.b is None:
        return 0, 0

    def cycles(factor: Operand, lines: int, is_packed: bool) -> float:
        is_repacked = is_packed and not blocking.shares_copies
        rate = tuned.repacked_bytes_per_cycle if is_repacked else tuned.reread_bytes_per_cycle
        size = problem.count * lines * problem.k * factor.dtype.itemsize
        return size / rate / (tuned.l2_speedup if size <= machine.caches.l2 else 1)

    a, b = problem.factors
    is_b_copied = blocking.packs_b or strategy.scratch_bytes > 0
    return cycles(a, problem.m, blocking.packs_a), cycles(b, problem.n, is_b_copied)


def _lower_areas(side: int, rows: int, cols: int) -> list[int]:
    """How many elements of the lower triangle each block holds, if any, in the tasks' order."""

    def before(i: int, j: int) -> int:  # in the first i rows and j columns
        i, j = min(i, side), min(i, j, side)
        return j * (j + 1) // 2 + (i - j) * j

    areas = (
        before(i + rows, j + cols) - before(i, j + cols) - before(i + rows, j) + before(i, j)
        for i in range(0, side, rows)
        for j in range(0, min(i + rows, side), cols)
    )
    return list(areas)


def _balance(areas: list[int], repeats: int, threads: int) -> float:
    """When each thread takes the next task as it comes free."""
    total = sum(areas) * repeats
    if len(areas) * repeats > _MAX_SIMULATED * threads:
        return total / (total + threads * max(areas))
    finishes = [0] * threads
    for area in areas * repeats:
        heapq.heapreplace(finishes, finishes[0] + area)
    return total / (threads * max(finishes))


def _shorter(size: int, piece: int, unit: int) -> int:
    """The next shorter even piece, or the same one if the unit allows none."""
    pieces = ceil_div(size, piece)
    shorter = round_up(ceil_div(size, pieces + 1 + pieces // 8), unit)
    return max(unit, min(shorter, piece - unit))
