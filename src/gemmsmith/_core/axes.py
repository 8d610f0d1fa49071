"""Rewrites a problem with as few axes as its strides allow."""

import math
from typing import NamedTuple

from .call import Array
from .operands import OUT, WEIGHTS, B, Operands
from .problem import Group, Operand, Problem


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # one for each of the problem's operands; 0 for an absent one


_ALONG_K = B, WEIGHTS  # the roles whose rows are terms of the sums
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


def with_merged_batch(problem: Problem) -> Problem:
    return _with_batch(problem, _merged(batch_axes(problem)))


def simplify_product(problem: Problem) -> Problem:
    """Merges batch axes, and folds those along which one factor is shared into a larger product."""
    if not problem.batch:
        return problem
    problem = with_merged_batch(problem)
    if problem.is_symmetric:
        return problem
    return _fold_into_rows(_fold_into_rows(problem).T).T


def simplify_sum(problem: Problem) -> Problem:
    """Columns become out's fastest axis, and rows the fastest axis of an input that disagrees."""
    operands = problem.operands
    axes = _merged([*batch_axes(problem), *_matrix_axes(problem)])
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


def with_short_axes_grouped(problem: Problem, side: int) -> Problem | None:
    """Takes a simplified sum, and moves batch axes into its rows and columns.

    Each operand's fastest axes join, until it is read or written in runs of about `side` elements.
    Returns None if none has to.
    """
    matrix = _matrix_axes(problem)
    axes = [axis for axis in (*batch_axes(problem), *matrix) if axis.size > 1]
    roles = [OUT, *(role for role, x in enumerate(problem.operands) if x and role != OUT)]
    orders = {
        role: sorted((x for x in axes if x.strides[role]), key=lambda x: abs(x.strides[role]))
        for role in roles
    }
    rows: list[Axis] = []
    cols: list[Axis] = []

    def wanted_by(role: int) -> tuple[int, Axis | None]:
        run = 1
        for axis in orders[role]:
            if axis not in rows and axis not in cols:
                return run, axis
            run *= axis.size
        return side, None

    while True:
        role = min(roles, key=lambda role: wanted_by(role)[0])
        run, axis = wanted_by(role)
        if axis is None or run >= side:
            break
        (cols if role == OUT else rows).insert(0, axis)
    if max(len(rows), len(cols)) < 2:
        return None
    operands = problem.operands.map(
        lambda x, role: x and with_groups(x, _group(rows, role), _group(cols, role)), range(OUT + 1)
    )
    m, n = (math.prod(axis.size for axis in group) for group in (rows, cols))
    rest = [axis for axis in axes if axis not in rows and axis not in cols]
    return _with_batch(problem.with_operands(operands, m=m, n=n), _merged(rest))


def _group(axes: list[Axis], role: int) -> Group:
    return tuple((axis.size, axis.strides[role]) for axis in axes)


def with_groups(operand: Operand, rows: Group, cols: Group) -> Operand:
    """Axes that continue one another are merged, so a group stays only where it must."""
    rows, cols = merged_group(rows), merged_group(cols)
    return operand._replace(
        row=rows[-1][1] if rows else 0,
        col=cols[-1][1] if cols else 0,
        row_group=rows if len(rows) > 1 else (),
        col_group=cols if len(cols) > 1 else (),
    )


def merged_group(group: Group) -> Group:
    merged: list[tuple[int, int]] = []
    for length, stride in group:
        if merged and merged[-1][1] == length * stride:
            merged[-1] = merged[-1][0] * length, stride
        elif length > 1:
            merged.append((length, stride))
    return tuple(merged)


def _matrix_axes(problem: Problem) -> tuple[Axis, Axis]:
    """The rows and the columns of a sum."""
    rows = Axis(problem.m, tuple(x.row if x else 0 for x in problem.operands))
    return rows, Axis(problem.n, tuple(x.col if x else 0 for x in problem.operands))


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
    by_rows = (problem.a, problem.c, problem.bias, problem.out)
    if problem.factors[0].is_packed or any(x and x.row_group for x in by_rows):
        return problem
    axes = batch_axes(problem)
    steps = tuple(
        x.row if x and role not in _ALONG_K else 0 for role, x in enumerate(problem.operands)
    )
    rows = Axis(problem.m, steps)
    for axis in reversed(axes.copy()):
        if rows.size == 1 and not any(axis.strides[role] for role in _ALONG_K):
            rows = axis
        elif _continues(axis, rows):
            rows = Axis(axis.size * rows.size, rows.strides)
        else:
            continue
        axes.remove(axis)
    operands = Operands.of(
        x._replace(row=rows.strides[role]) if x and role not in _ALONG_K else x
        for role, x in enumerate(problem.operands)
    )
    return _with_batch(problem.with_operands(operands, m=rows.size), axes)
