"""A call's arguments without their memory: enough to show the call, and to make one like it."""

from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from ..._core.call import DType

_KEPT = frozenset({NoneType, bool, int, str, bytes, EllipsisType, type, np.ufunc})
_NO_VALUE = getattr(np, "_NoValue", None)  # NumPy's default for `initial`
_MAX_ITEMS, _MAX_DEPTH = 64, 2  # of a list of axes or labels; anything larger is data


class ArraySketch(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    # Arrays that start at one address share it. NumPy halves the work of `a.T @ a`.
    memory: int


class Foreign(NamedTuple):
    """Any other object. Nothing of it is read, since that could run the program's code."""

    type_name: str


class Sketch(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()

    @property
    def values(self) -> tuple[Any, ...]:
        return (*self.args, *(value for _, value in self.kwargs))

    @property
    def inputs(self) -> list[ArraySketch]:
        return arrays_in((*self.args, *(x for name, x in self.kwargs if name != "out")))


def sketch(function: Any, values: Sequence[Any], names: Any) -> Sketch:
    """`names` is a dict of keywords, or else None or the names of the last values."""
    if isinstance(names, Mapping):
        values, names = (*values, *names.values()), tuple(names)
    seen: list[np.ndarray] = []
    drawn = tuple([_drawn(x, seen, 0) for x in values])
    if not names:
        return Sketch(function, drawn)
    count = len(drawn) - len(names)
    return Sketch(function, drawn[:count], tuple(zip(names, drawn[count:], strict=True)))


def arrays_in(values: Iterable[Any]) -> list[ArraySketch]:
    found = []
    for x in values:
        found += [x] if type(x) is ArraySketch else arrays_in(x) if type(x) is tuple else []
    return found


def _drawn(x: Any, seen: list[np.ndarray], depth: int) -> Any:
    kind = type(x)
    if issubclass(kind, np.ndarray):
        x = x if kind is np.ndarray else np.ndarray.view(x, np.ndarray)
        return ArraySketch(x.dtype, x.shape, x.strides, _memory_of(x, seen))
    if kind in _KEPT or x is _NO_VALUE or issubclass(kind, np.dtype):
        return x
    if issubclass(kind, np.integer | np.bool):
        return x.item()
    if issubclass(kind, float | np.floating):
        return None  # a cutoff, which changes no time and could differ in every call
    if kind in (tuple, list, range) and depth < _MAX_DEPTH and len(x) <= _MAX_ITEMS:
        return tuple([_drawn(item, seen, depth + 1) for item in x])
    return Foreign(kind.__name__)


def _memory_of(x: np.ndarray, seen: list[np.ndarray]) -> int:
    for number, other in enumerate(seen):
        # An address is slow to read.
        if x is other or (np.may_share_memory(x, other) and x.ctypes.data == other.ctypes.data):
            return number
    seen.append(x)
    return len(seen) - 1
