"""Reads the notations of einsum and tensordot as a label for each axis.

This runs inside other programs' calls of NumPy. It has no generators and maps no Python function,
since those would swallow or change a StopIteration that a signal handler raises.
"""

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from numpy.exceptions import AxisError

# A letter's place in _LETTERS. An ellipsis's axes count down from -1, starting at its right.
Label = int
Labels = tuple[Label, ...]
_Typed = list[Label | EllipsisType]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class NotationError(Exception):
    """Never reaches a user, so catching it cannot swallow what a signal handler raises."""

    def __init__(self, error: str | Exception) -> None:
        self.for_user = ValueError(error) if isinstance(error, str) else error


class Equation(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels

    def __str__(self) -> str:
        return f"{','.join(map(spelled, self.inputs))}->{spelled(self.output)}"


def spelled(labels: Sequence[Label]) -> str:
    """Letters where there are any, and numbers in brackets for the rest."""
    return "".join([_LETTERS[x] if 0 <= x < len(_LETTERS) else f"[{x}]" for x in labels])


def name_of(label: Label) -> str:
    return f"label {spelled([label])!r}" if label >= 0 else f"axis {label} of the ellipsis"


def of_einsum(notation: Any, ndims: Sequence[int]) -> Equation:
    try:
        return parse_einsum(notation, ndims)
    except NotationError as error:
        raise error.for_user from None


def of_tensordot(axes: Any, a: Sequence[int], b: Sequence[int]) -> Equation:
    """Takes the operands' shapes. Unlike einsum, it does not stretch an axis of length one."""
    try:
        equation = parse_tensordot(axes, (len(a), len(b)))
    except NotationError as error:
        raise error.for_user from None
    for j, i in enumerate(equation.inputs[1]):  # a's labels are the numbers of its axes
        if i < len(a) and a[i] != b[j]:
            shapes = f"a has shape {tuple(a)} and b has shape {tuple(b)}"
            raise ValueError(f"tensordot: axis {i} of a does not match axis {j} of b: {shapes}")
    return equation


def parse_einsum(notation: Any, ndims: Sequence[int]) -> Equation:
    """Takes a string, or a tuple with a list of labels for each operand and perhaps the result."""
    if not ndims:
        raise NotationError("einsum: there must be at least one operand")
    if isinstance(notation, bytes):
        notation = notation.decode("latin-1")
    if isinstance(notation, str):
        inputs, output = _from_text(notation, len(ndims))
    else:
        lists = [_from_list(x) for x in notation]
        inputs, output = lists[: len(ndims)], next(iter(lists[len(ndims) :]), None)
    expanded = tuple([_expanded(typed, ndims[x], x) for x, typed in enumerate(inputs)])
    used = [label for labels in expanded for label in labels]
    broadcast = range(min([0, *used]), 0)
    if output is None:
        once = sorted([label for label in set(used) if label >= 0 and used.count(label) == 1])
        return Equation(expanded, (*broadcast, *once))

    if broadcast and ... not in output:
        raise NotationError(
            "einsum: the operands' ellipsis stands for axes, so the output needs one"
        )
    labels = _expanded(output, len(output) + (len(broadcast) - 1) * (... in output), None)
    for label in labels:
        if label not in used:
            raise NotationError(f"einsum: the output has {name_of(label)}, which no operand has")
        if labels.count(label) > 1:
            raise NotationError(f"einsum: the output has {name_of(label)} more than once")
    return Equation(expanded, labels)


def _from_text(text: str, count: int) -> tuple[list[_Typed], _Typed | None]:
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    if len(terms) != count:
        raise NotationError(
            f"einsum: {text!r} has subscripts for {len(terms)} operand(s), but there are {count}"
        )

    def typed(term: str) -> _Typed:
        labels: _Typed = []
        for index, part in enumerate(term.split("...")):
            labels += [...] * (index > 0)
            for letter in part.replace(" ", ""):
                if letter not in _LETTERS:
                    raise NotationError(
                        f"einsum: {letter!r} in {text!r} is no subscript; "
                        "use letters, '...', commas and one '->'"
                    )
                labels.append(_LETTERS.index(letter))
        return labels

    return [typed(term) for term in terms], typed(right) if arrow else None


def _from_list(items: Any) -> _Typed:
    if not isinstance(items, tuple):
        message = f"einsum: each operand needs a list of subscripts after it, not {items!r}"
        raise NotationError(TypeError(message))
    labels: _Typed = [... if item is ... else _integer(item) for item in items]
    for item in labels:
        if item is not ... and not 0 <= item < len(_LETTERS):
            raise NotationError(f"einsum: subscript {item} is not from 0 to {len(_LETTERS) - 1}")
    return labels


def _expanded(typed: _Typed, ndim: int, operand: int | None) -> Labels:
    who = "the output" if operand is None else f"operand {operand}"
    named = [label for label in typed if label is not ...]
    if len(typed) > len(named) + 1:
        raise NotationError(f"einsum: {who} has more than one ellipsis")
    if len(named) > ndim or (len(named) < ndim and ... not in typed):
        raise NotationError(
            f"einsum: {who} has {ndim} dimension(s), but {len(named)} subscript(s), "
            f"{spelled(named)!r}"
        )
    place = typed.index(...) if ... in typed else 0
    return (*named[:place], *range(len(named) - ndim, 0), *named[place:])


def parse_tensordot(axes: Any, ndims: Sequence[int]) -> Equation:
    """Takes a count of axes, or a tuple with the axes of a and of b."""
    a, b = ndims
    if not isinstance(axes, tuple):
        count = _integer(axes)
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise NotationError(f"tensordot: axes must be a count, or axes of a and of b, not {axes!r}")
    of_a, of_b = _axes(axes[0], a), _axes(axes[1], b)
    if len(of_a) != len(of_b) or len({*of_a}) < len(of_a) or len({*of_b}) < len(of_b):
        raise NotationError(f"tensordot: axes {of_a} and {of_b} do not pair off")
    left, right = range(a), [of_a[of_b.index(j)] if j in of_b else a + j for j in range(b)]
    kept = [label for label in (*left, *right) if label not in of_a]
    return Equation((tuple(left), tuple(right)), tuple(kept))


def _axes(given: Any, ndim: int) -> list[int]:
    axes = []
    for item in given if isinstance(given, tuple | range) else (given,):
        if not -ndim <= (axis := _integer(item)) < ndim:
            raise NotationError(AxisError(axis, ndim, "tensordot"))
        axes.append(axis % ndim)
    return axes


def _integer(item: Any) -> int:
    if not hasattr(item, "__index__"):
        raise NotationError(TypeError(f"a subscript or an axis must be an integer, not {item!r}"))
    return operator.index(item)
