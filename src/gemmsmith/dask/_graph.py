"""A Dask array built block by block, with long sums as trees."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from .._api.options import ACCURACIES, options
from .._core.call import DType
from .._core.dtypes import kind_of
from .._core.settings import current_settings
from . import _blocks
from ._arrays import array_of

Index = tuple[int, ...]
Key = tuple[Any, ...]
Task = tuple[Any, ...]  # a function, then the keys of its arguments

# A worker holds this many partial results at once.
_FAN_IN = 4


def block_options() -> dict[str, Any]:
    """Tasks carry these, since only some schedulers would pass on the options in force.

    Dask already keeps every core busy, so a block gets one thread unless configured.
    """
    return {
        "threads": dask.config.get("gemmsmith.threads", 1),
        "accuracy": ACCURACIES[current_settings().is_normwise],
    }


def block_function(
    function: Callable[..., Any], unchecked: _blocks.AxisPairs = (), **keywords: Any
) -> Callable[..., Any]:
    settings = block_options()
    with options(**settings):  # a bad setting fails here and not on a worker
        return functools.partial(_blocks.run, settings, unchecked, function, **keywords)


def unrounded(dtype: DType) -> DType:
    """That of partial results. Halves are rounded once, at the end."""
    is_half = kind_of(dtype) == "f" and dtype.itemsize == 2
    return np.dtype(np.float32) if is_half else dtype


def meta_like(array: da.Array, ndim: int, dtype: DType) -> Any:
    return da.utils.meta_from_array(array, ndim=ndim, dtype=dtype)


def block_of(array: da.Array, index: Index) -> Key:
    """`index` may have more leading axes than the array, which broadcasts."""
    own = index[len(index) - array.ndim :]
    return (array.name, *(i if n > 1 else 0 for i, n in zip(own, array.numblocks, strict=True)))


class Graph:
    """The blocks of a product, each a sum of `terms` partial products."""

    def __init__(
        self,
        label: str,
        inputs: Sequence[da.Array],
        chunks: Sequence[Any],
        terms: int,
        dtype: DType,
        *details: Any,  # whatever else tells one result from another
    ) -> None:
        self._inputs, self._chunks, self._dtype = inputs, tuple(chunks), dtype
        self.term_dtype = unrounded(dtype) if terms > 1 else dtype
        self._label = f"gemmsmith-{label}"
        self._token = tokenize(*inputs, dtype, block_options(), *details)
        self._add = block_function(_blocks.total, dtype=self.term_dtype)
        self._add_last = block_function(_blocks.total, dtype=dtype)
        self._tasks: dict[Key, Task] = {}

    def indices(self) -> Iterator[Index]:
        return itertools.product(*(range(len(sizes)) for sizes in self._chunks))

    def key(self, index: Index) -> Key:
        return (f"{self._label}-{self._token}", *index)

    def set_block(self, index: Index, terms: Sequence[Task]) -> None:
        for level in itertools.count():
            if len(terms) == 1:
                break
            name = f"{self._label}-{'sum' if level else 'term'}-{self._token}"
            keys = [(name, level, position, *index) for position in range(len(terms))]
            self._tasks.update(zip(keys, terms, strict=True))
            add = self._add if len(keys) > _FAN_IN else self._add_last
            terms = [
                (add, *keys[start : start + _FAN_IN]) for start in range(0, len(keys), _FAN_IN)
            ]
        self._tasks[self.key(index)] = terms[0]

    def array(self) -> da.Array:
        [name] = self.key(())
        meta = meta_like(self._inputs[0], len(self._chunks), self._dtype)
        return array_of(name, self._tasks, self._inputs, self._chunks, meta)
