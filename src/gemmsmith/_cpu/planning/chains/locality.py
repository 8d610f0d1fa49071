"""What an arrangement costs beyond its algorithm's estimate, which takes matrices to be compact.

An arrangement may leave an operand's fastest axis in the stack, or a large factor outside it.
"""

import math

from ...._core.problem import Operand, Problem
from ...machine.hardware import LINE
from ...machine.model import Machine
from ..costs import axes_of, run_bytes, streaming_cycles
from ..request import Candidate


def stall_cycles(machine: Machine, problem: Problem, candidates: list[Candidate]) -> list[float]:
    """For each candidate. `problem` is the arrangement's, before the planner merges any axes."""
    if problem.b is None:
        return [0] * len(candidates)
    # In a thin product, the tables of offsets are much of the work.
    groups = (y for x in problem.operands if x for y in (x.row_group, x.col_group) if y)
    tables = machine.tuned.core.table_entry * sum(math.prod(n for n, _ in y) for y in groups)
    (a, b), m, n, k = problem.factors, problem.m, problem.n, problem.k
    shapes = (a, m, k), (b, k, n), (problem.out, m, n)
    by_items = sum(_of_operand(machine, problem.count, *shape) for shape in shapes)
    return [
        tables + (_across_stack(machine, x) if x.name == "across_stack" else by_items)
        for x in candidates
    ]


def _across_stack(machine: Machine, candidate: Candidate) -> float:
    """It uses whole lines of the very operands that the others waste.

    But on a short stack its vectors are partly empty and follow no stream, which about doubles its
    time.
    """
    run = candidate.problem.batch[-1] * candidate.problem.dtype.itemsize
    return candidate.cycles * (run < machine.tuned.memory.short_row_bytes)


def _of_operand(machine: Machine, count: int, x: Operand, rows: int, cols: int) -> float:
    tuned, caches, axes = machine.tuned.memory, machine.caches, axes_of(x, rows, cols)
    elements, run = math.prod(length for _, length in axes), run_bytes(x, rows, cols)
    size = elements * x.dtype.itemsize
    apart = next((stride for stride, _ in axes if stride > run), LINE)  # from one run to the next
    runs, footprint = size // run, size // run * max(run, min(apart, LINE))

    cycles = 0.0
    if run < LINE and footprint > caches.l1 // 2:
        # The rest of each cache line belongs to other items, and is gone before their turn.
        cycles += count * footprint / LINE * tuned.l2_line_cycles
    elif run < tuned.short_row_bytes and runs > 2 * tuned.streams:
        cycles += count * runs * tuned.far_run_cycles * (count * size > caches.l2)
    if x.has_groups and not (x.has_dense_rows or x.has_dense_columns):
        cycles += count * elements * machine.tuned.core.element_gather
    if not any(x.batch):
        cycles += (count - 1) * streaming_cycles(machine, 2 * footprint) / 2
    return cycles
