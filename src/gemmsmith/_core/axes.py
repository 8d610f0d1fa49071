"""Rewrites a problem with as few axes as its strides allow."""

from typing import NamedTuple

from .call import Array
from .operands import OUT, B, Operands
from .problem import Problem


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each of the problem's operands; 0 for an absent one


_UNIT = Axis(1, (0,) * (OUT + 1))


def batch_axes(problem: Problem) -> list[Axis]:
    return [
        Axis(size, tuple(x.batch[axis] if x else 0 for x in problem.operands))
        for axis, size in enumerate(problem.batch)
    ]


def overlaps_itself(array: Array) -> bool:
    """False when no two elements share a byte; may be True for exotic interleavings too."""
    reach = array.dtype.itemsize
    for step, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def simplify_product(problem: Problem) -> Problem:
    """Merges batch axes, and folds those along which one factor is shared into a larger product."""
    if not problem.batch:
        return problem
    problem = _with_batch(problem, _merged(batch_axes(problem)))
    if problem.is_symmetric:
        return problem
    return _fold_into_rows(_fold_into_rows(problem).T).T


def simplify_sum(problem: Problem) -> Problem:
    """Columns become out's fastest axis, and rows the fastest axis of an input that disagrees."""
    operands = problem.operands
    rows = Axis(problem.m, tuple(x.row if x else 0 for x in operands))
    cols = Axis(problem.n, tuple(x.col if x else 0 for x in operands))
    axes = _merged([*batch_axes(problem), rows, cols])
    cols = axes.pop() if axes else _UNIT
    dense = (
        axis
        for role, x in enumerate(operands)
        for axis in axes
        if x and axis.strides[role] == x.dtype.itemsize != cols.strides[role]
    )
    rows = next(dense, axes[-1] if axes else _UNIT)
    axes = [axis for axis in axes if axis is not rows]
    placed = operands.map(
        lambda x, row, col: x and x._replace(row=row, col=col), rows.strides, cols.strides
    )
    return _with_batch(problem.with_operands(placed, m=rows.size, n=cols.size), axes)


def _continues(outer: Axis, inner: Axis) -> bool:
    return outer.strides == tuple(inner.size * step for step in inner.strides)


def _merged(axes: list[Axis]) -> list[Axis]:
    """Slowest first in `out`."""
    merged: list[Axis] = []
    for axis in sorted((x for x in axes if x.size > 1), key=lambda x: -abs(x.strides[OUT])):
        if merged and _continues(merged[-1], axis):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged


def _with_batch(problem: Problem, axes: list[Axis]) -> Problem:
    operands = Operands.of(
        x and x._replace(batch=tuple(axis.strides[role] for axis in axes))
        for role, x in enumerate(problem.operands)
    )
    return problem.with_operands(operands, batch=tuple(axis.size for axis in axes))


def _fold_into_rows(problem: Problem) -> Problem:
    if problem.factors[0].is_packed:
        return problem
    axes = batch_axes(problem)
    steps = tuple(x.row if x and role != B else 0 for role, x in enumerate(problem.operands))
    rows = Axis(problem.m, steps)
    for axis in reversed(axes.copy()):
        if rows.size == 1 and axis.strides[B] == 0:
            rows = axis
        elif _continues(axis, rows):
            rows = Axis(axis.size * rows.size, rows.strides)
        else:
            continue
        axes.remove(axis)
    operands = Operands.of(
        x._replace(row=rows.strides[role]) if x and role != B else x
        for role, x in enumerate(problem.operands)
    )
    return _with_batch(problem.with_operands(operands, m=rows.size), axes)
