"""Named tuples of 64-bit words, which Python fills in and generated code reads."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, TypeVar

from .builder import Builder
from .values import I64, Index, Value

Record = TypeVar("Record", bound=tuple[Any, ...])

# In the record that a kernel is specialised for: a field that it must read when it runs.
AT_RUN_TIME: Any = None


class Indirect(ABC):
    """A field that is read at run time too, and that stands for more than its word."""

    @abstractmethod
    def holding(self, word: Value) -> Any: ...


def words_of(record: tuple[Any, ...]) -> Iterator[Any]:
    for field in record:
        if isinstance(field, tuple):
            yield from words_of(field)
        else:
            yield field


def size_of(record: tuple[Any, ...]) -> int:
    return I64.size * sum(1 for _ in words_of(record))


def read(code: Builder, known: Record, address: Index) -> Record:
    """Loads the fields that `known` leaves to run time; the rest stay constants."""
    offsets = itertools.count(0, I64.size)

    def filled(field: Any) -> Any:
        if isinstance(field, tuple):
            return type(field)(*map(filled, field))
        offset = next(offsets)
        if isinstance(field, Indirect):
            return field.holding(code.load(I64, address + offset))
        return code.load(I64, address + offset) if field is AT_RUN_TIME else field

    record: Record = filled(known)
    return record


def spill(code: Builder, record: tuple[Any, ...]) -> Value:
    """Writes a record to the stack, for another kernel to read."""
    address = code.stack(size_of(record))
    for position, word in enumerate(words_of(record)):
        if word is not AT_RUN_TIME:
            code.store(code.integer(word), address + position * I64.size)
    return address
