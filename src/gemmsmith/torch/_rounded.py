"""A layer's weights at a lower precision, kept only for as long as they are known to be current."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._interop.packed import Packed, pack, quantize
from .._interop.tensors import as_array, numpy_dtype
from . import _writes

PACKERS: dict[str, Callable[[np.ndarray], Packed]] = {
    "bfloat16": lambda matrix: pack(matrix.astype(numpy_dtype(torch.bfloat16))),
    "int8-weights": quantize,
    "int8": functools.partial(quantize, activations=True),
}
# Every rounded form has about the range of float32. This leaves room for the smaller elements.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-30, 1e38
_MAX_FALSE_ALARMS = 2

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class _Copy(NamedTuple):
    packed: Packed | None  # None if these values cannot be rounded
    mark: _writes.Mark
    source: tuple[Any, ...]

    def is_of(self, weight: Tensor, precision: str) -> bool:
        return self.mark.is_intact(weight) and self.source == _source(weight, precision)


class RoundedWeights:
    def __init__(self, is_transposed: bool) -> None:
        self._is_transposed = is_transposed
        self._copy: _Copy | None = None
        self._false_alarms = 0  # calls in a row that gave up a copy that was still good
        self._probe: _writes.Mark | None = None

    def current(self, weight: Tensor, precision: str) -> Packed | None:
        """None if the call has to use the live weights."""
        copy = self._copy
        if copy and copy.is_of(weight, precision):
            self._false_alarms = 0
            return copy.packed
        if type(weight) is not torch.nn.Parameter:
            if copy and not copy.mark.is_flagged():  # else the Parameter may only be set aside
                self._copy = None
            return None
        with lock, torch._C.DisableTorchFunction():
            return self._renewed(weight, precision)

    def obstacle(self, weight: Tensor, precision: str) -> str | None:
        """Why a call would use the live weights."""
        copy = self._copy
        if copy and copy.is_of(weight, precision):
            return None if copy.packed else f"beyond what {precision} can hold"
        if self._false_alarms >= _MAX_FALSE_ALARMS:
            return "replaced or exported at every call"
        with lock:
            mark = _writes.mark_of(weight)
        return mark if isinstance(mark, str) else None

    def forget(self) -> None:
        with lock:
            self._copy = None

    def _renewed(self, weight: Tensor, precision: str) -> Packed | None:
        is_wary = self._false_alarms >= _MAX_FALSE_ALARMS
        mark, old = _writes.mark_of(weight, may_search=not is_wary), self._copy
        source = _source(weight, precision)
        if old and old.mark is mark and old.source == source:  # another thread has packed
            return old.packed
        self._copy = None
        if isinstance(mark, str):
            return None
        if is_wary and mark is not self._probe:  # packing waits until a mark outlasts a call
            self._probe = mark
            return None
        matrix = as_array(weight).T if self._is_transposed else as_array(weight)
        # Without a version, only the values can show a write that began before the mark was set.
        before = matrix.tobytes("A") if _writes.version_of(weight) is None else None
        packed = _packed(matrix, precision)
        if before is not None and before != matrix.tobytes("A"):
            return None
        # An old copy that is still good means that two weights take turns, as in functional_call.
        is_futile = old and (old.mark.is_flagged() or _is_same(old.packed, packed))
        self._false_alarms = self._false_alarms + 1 if is_futile else 0
        self._copy = _Copy(packed, mark, source)
        return packed


def _source(weight: Tensor, precision: str) -> tuple[Any, ...]:
    """All but the storage that decides the copy."""
    place = weight.storage_offset(), weight.shape, weight.stride()
    return precision, _writes.version_of(weight), weight.dtype, weight.is_neg(), place


def _packed(matrix: np.ndarray, precision: str) -> Packed | None:
    with np.errstate(all="ignore"):
        largest = float(np.maximum(matrix.max(), -matrix.min()))
        if largest and not _MIN_MAGNITUDE < largest < _MAX_MAGNITUDE:  # or is NaN
            return None
        try:
            return PACKERS[precision](matrix)
        except ValueError:  # the sums are too long for integers
            return None


def _is_same(x: Packed | None, y: Packed | None) -> bool:
    if x is None or y is None:
        return x is y
    pairs: list[Any] = [(x._panels, y._panels), (x._scales, y._scales)]
    return all(np.array_equal(*pair) for pair in pairs)
