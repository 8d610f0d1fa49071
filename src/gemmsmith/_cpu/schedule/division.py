"""Cuts a problem into tasks. No cut changes the order of a sum, so threads may influence it."""

from ..jit.values import ceil_div, round_up
from ..kernels.driver import Extent
from ..machine import Machine
from .strategy import Strategy

# About 20 ms. Ctrl-C is noticed between tasks, even if the estimate is ten times too low.
LONGEST_TASK_CYCLES = 60_000_000


def useful_threads(machine: Machine, cycles: float, allowed: int) -> int:
    return max(1, min(allowed, int(cycles / machine.tuned.threads.least_cycles)))


def balanced(size: int, most: int, unit: int = 1) -> int:
    """The length of even pieces, none longer than `most` rounded up to the unit."""
    return round_up(ceil_div(size, ceil_div(size, max(most, 1))), unit)


def task_size(
    machine: Machine, strategy: Strategy, threads: int, most_rows: int, has_rounds: bool
) -> Extent:
    """`items` may exceed the innermost batch axis. Rounds shorten tasks that stay too long."""
    problem, blocking, tuned = strategy.problem, strategy.blocking, machine.tuned.threads
    m, n, count, slices = problem.m, problem.n, problem.count, max(blocking.slices, 1)
    rows = balanced(m, most_rows, blocking.row_unit)
    cols = balanced(n, blocking.nc, blocking.col_unit)

    shares = int(strategy.cycles / tuned.spare_task_cycles / threads)
    for_threads = threads * max(1, min(shares, tuned.most_tasks_each)) if threads > 1 else 1
    for_interrupts = int(strategy.cycles / LONGEST_TASK_CYCLES) + 1
    wanted = max(for_threads, for_interrupts)

    def tasks() -> int:
        return ceil_div(m, rows) * ceil_div(n, cols) * slices

    items = round_up(ceil_div(count, ceil_div(wanted, tasks())), blocking.item_unit)
    stacks = ceil_div(count, items)
    if has_rounds:
        wanted = for_threads
    while (total := tasks() * stacks) < wanted or (total % threads and total < 4 * threads):
        is_enough = total >= max(threads, 1 if has_rounds else for_interrupts)
        is_even = total % threads == 0
        is_costly = (blocking.packs_a or blocking.packs_b) and max(rows, cols) < 384
        if is_enough and (blocking.slices or (is_even and is_costly)):
            break
        # Each cut across one factor reads the other once more, so blocks stay near square.
        fewer_rows = _shorter(m, rows, blocking.row_unit)
        fewer_cols = _shorter(n, cols, blocking.col_unit)
        if fewer_rows < rows and (blocking.cuts_rows_first or rows >= cols or fewer_cols >= cols):
            rows = fewer_rows
        elif fewer_cols < cols:
            cols = fewer_cols
        else:
            break
    depth = balanced(max(problem.k, 1), ceil_div(max(problem.k, 1), slices), blocking.kc)
    return Extent(items, rows, cols, depth)


def _shorter(size: int, piece: int, unit: int) -> int:
    """The next shorter even piece, or the same one if the unit allows none."""
    pieces = ceil_div(size, piece)
    shorter = round_up(ceil_div(size, pieces + 1 + pieces // 8), unit)
    return max(unit, min(shorter, piece - unit))
