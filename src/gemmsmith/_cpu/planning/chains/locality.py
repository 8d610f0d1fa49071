"""What an arrangement costs beyond its algorithm's estimate, which takes matrices to be compact.

An arrangement may leave an operand's fastest axis in the stack, or a large factor outside it.
"""

import math

from ...._core.problem import Operand, Problem
from ...machine.hardware import LINE
from ...machine.model import Machine
from ..costs import axes_of, run_bytes, streaming_cycles


def stall_cycles(machine: Machine, problem: Problem) -> float:
    if problem.b is None:
        return 0
    (a, b), m, n, k = problem.factors, problem.m, problem.n, problem.k
    shapes = (a, m, k), (b, k, n), (problem.out, m, n)
    return sum(_of_operand(machine, problem.count, *shape) for shape in shapes)


def _of_operand(machine: Machine, count: int, x: Operand, rows: int, cols: int) -> float:
    tuned, caches = machine.tuned.memory, machine.caches
    size = x.dtype.itemsize * math.prod(length for _, length in axes_of(x, rows, cols))
    run = run_bytes(x, rows, cols)
    runs, footprint = size // run, size // run * max(run, LINE)

    cycles = 0.0
    if run < LINE and footprint > caches.l1 // 2:
        # The rest of each cache line belongs to other items, and is gone before their turn.
        is_in_l2 = footprint <= caches.l2 // 2
        cycles += count * runs * (tuned.l2_line_cycles if is_in_l2 else tuned.far_run_cycles)
    elif run < tuned.short_row_bytes and runs > 2 * tuned.streams:
        cycles += count * runs * tuned.far_run_cycles * (count * size > caches.l2)
    if not any(x.batch):
        cycles += (count - 1) * streaming_cycles(machine, 2 * footprint) / 2
    return cycles
