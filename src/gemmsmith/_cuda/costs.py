"""The terms in which every algorithm estimates its time."""

import math

from .._core.operands import WEIGHTS, A, B
from .._core.problem import Operand, Problem
from . import estimates


def seconds_to_move(size: float) -> float:
    return size / estimates.COPIED_BYTES_PER_SECOND


def pass_seconds(size: float) -> float:
    """Of one launch that moves so many bytes."""
    return estimates.LAUNCH_SECONDS + seconds_to_move(size)


def stored_bytes(operand: Operand, batch: tuple[int, ...], rows: int, cols: int) -> int:
    """An axis along which it is broadcast adds none."""
    axes = zip((*batch, rows, cols), (*operand.batch, operand.row, operand.col), strict=True)
    return operand.dtype.itemsize * math.prod(size for size, step in axes if step)


def moved_bytes(problem: Problem) -> int:
    """If each operand is read or written once."""
    m, n, k = problem.m, problem.n, problem.k
    shapes = {A: (m, k), B: (k, n), WEIGHTS: (k, 1)} if problem.b else {}
    return sum(
        stored_bytes(x, problem.batch, *shapes.get(role, (m, n)))
        for role, x in enumerate(problem.operands)
        if x and not (role == A and problem.is_symmetric)
    )


def overlapped(*times: float) -> float:
    """Of work for several units, such as memory and arithmetic, which never overlap perfectly."""
    return math.hypot(*times)
