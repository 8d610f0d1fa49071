"""The table of a call's operands. Each stage fills it with what it knows about them."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Operands(NamedTuple, Generic[T]):
    """Of `activation(alpha * a @ diag(weights) @ b + beta * c + bias)`, written to `out`."""

    a: T
    b: T
    c: T
    bias: T
    weights: T
    out: T

    @staticmethod
    def of(entries: Iterable[U]) -> "Operands[U]":
        return tuple.__new__(Operands, entries)

    @staticmethod
    def filled(entry: U) -> "Operands[U]":
        return Operands.of([entry] * len(SLOT_NAMES))

    def map(self, function: Callable[..., U], *others: Iterable[Any]) -> "Operands[U]":
        return Operands.of(map(function, self, *others))

    def replaced(self, role: int, entry: T) -> "Operands[T]":
        return Operands.of(entry if index == role else x for index, x in enumerate(self))


# An index into the table is a *slot* when it names an argument of the call, and a *role* when it
# names a part of the problem. They differ for `gram(a)`, whose slot A plays the roles A and B.
SLOT_NAMES = Operands._fields
A, B, C, BIAS, WEIGHTS, OUT = range(len(SLOT_NAMES))
