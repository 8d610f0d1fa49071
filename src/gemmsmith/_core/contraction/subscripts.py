"""Reads the notations of einsum and tensordot as a label for each axis."""

import operator
import string
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

# A letter's place in _LETTERS. An ellipsis's axes count down from -1, starting at its right.
Label = int
Labels = tuple[Label, ...]
_Typed = list[Label | EllipsisType]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Equation(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels

    def __str__(self) -> str:
        return f"{','.join(map(spelled, self.inputs))}->{spelled(self.output)}"


def spelled(labels: Sequence[Label]) -> str:
    """Letters where there are any, and numbers in brackets for the rest."""
    return "".join(_LETTERS[x] if 0 <= x < len(_LETTERS) else f"[{x}]" for x in labels)


def name_of(label: Label) -> str:
    return f"label {spelled([label])!r}" if label >= 0 else f"axis {label} of the ellipsis"


def of_einsum(notation: Any, ndims: Sequence[int]) -> Equation:
    """Takes a string, or a tuple with a list of labels for each operand and perhaps the result."""
    if not ndims:
        raise ValueError("einsum: there must be at least one operand")
    if isinstance(notation, bytes):
        notation = notation.decode("latin-1")
    if isinstance(notation, str):
        inputs, output = _from_text(notation, len(ndims))
    else:
        lists = [_from_list(x) for x in notation]
        inputs, output = lists[: len(ndims)], next(iter(lists[len(ndims) :]), None)
    expanded = tuple(map(_expanded, inputs, ndims, range(len(ndims))))
    counts = Counter(label for labels in expanded for label in labels)
    broadcast = sorted(label for label in counts if label < 0)
    if output is None:
        once = sorted(label for label, count in counts.items() if label >= 0 and count == 1)
        return Equation(expanded, (*broadcast, *once))

    if broadcast and ... not in output:
        raise ValueError("einsum: the operands' ellipsis stands for axes, so the output needs one")
    labels = _expanded(output, len(output) + (len(broadcast) - 1) * (... in output), None)
    for label in labels:
        if label not in counts:
            raise ValueError(f"einsum: the output has {name_of(label)}, which no operand has")
        if labels.count(label) > 1:
            raise ValueError(f"einsum: the output has {name_of(label)} more than once")
    return Equation(expanded, labels)


def _from_text(text: str, count: int) -> tuple[list[_Typed], _Typed | None]:
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    if len(terms) != count:
        raise ValueError(
            f"einsum: {text!r} has subscripts for {len(terms)} operand(s), but there are {count}"
        )

    def typed(term: str) -> _Typed:
        labels: _Typed = []
        for index, part in enumerate(term.split("...")):
            labels += [...] * (index > 0)
            for letter in part.replace(" ", ""):
                if letter not in _LETTERS:
                    raise ValueError(
                        f"einsum: {letter!r} in {text!r} is no subscript; "
                        "use letters, '...', commas and one '->'"
                    )
                labels.append(_LETTERS.index(letter))
        return labels

    return [typed(term) for term in terms], typed(right) if arrow else None


def _from_list(items: Any) -> _Typed:
    if not isinstance(items, tuple):
        raise TypeError(f"einsum: each operand needs a list of subscripts after it, not {items!r}")
    labels: _Typed = []
    for item in items:
        if item is not ... and not hasattr(item, "__index__"):
            raise TypeError(f"einsum: a subscript is an integer or an ellipsis, not {item!r}")
        if item is not ... and not 0 <= item < len(_LETTERS):
            raise ValueError(f"einsum: subscript {item} is not from 0 to {len(_LETTERS) - 1}")
        labels.append(... if item is ... else operator.index(item))
    return labels


def _expanded(typed: _Typed, ndim: int, operand: int | None) -> Labels:
    who = "the output" if operand is None else f"operand {operand}"
    named = [label for label in typed if label is not ...]
    if len(typed) > len(named) + 1:
        raise ValueError(f"einsum: {who} has more than one ellipsis")
    if len(named) > ndim or (len(named) < ndim and ... not in typed):
        raise ValueError(
            f"einsum: {who} has {ndim} dimension(s), but {len(named)} subscript(s), "
            f"{spelled(named)!r}"
        )
    place = typed.index(...) if ... in typed else 0
    return (*named[:place], *range(len(named) - ndim, 0), *named[place:])


def of_tensordot(axes: Any, a: Sequence[int], b: Sequence[int]) -> Equation:
    """Takes the operands' shapes. Unlike einsum, it does not stretch an axis of length one."""
    shapes = f"a has shape {tuple(a)} and b has shape {tuple(b)}"
    if not isinstance(axes, tuple):
        count = operator.index(axes)
        axes = tuple(range(-count, 0)), tuple(range(count))
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a count, or axes of a and of b, not {axes!r}")
    of_a, of_b = (
        [normalize_axis_index(x, len(shape), "tensordot") for x in own]
        for given, shape in zip(axes, (a, b), strict=True)
        for own in [given if isinstance(given, tuple) else (given,)]
    )
    if len(of_a) != len(of_b) or len({*of_a}) < len(of_a) or len({*of_b}) < len(of_b):
        raise ValueError(f"tensordot: axes {of_a} and {of_b} do not pair off")
    left, right = list(range(len(a))), list(range(len(a), len(a) + len(b)))
    for i, j in zip(of_a, of_b, strict=True):
        if a[i] != b[j]:
            raise ValueError(f"tensordot: axis {i} of a does not match axis {j} of b: {shapes}")
        right[j] = left[i]
    return Equation((tuple(left), tuple(right)), tuple(x for x in left + right if x not in of_a))
