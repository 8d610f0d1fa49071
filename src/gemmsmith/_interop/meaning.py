"""Operands that are more than numbers: units, labels and masks are never dropped in silence.

A function asks `has_own_arithmetic` of each operand, and `disagreement` of them all. If neither
objects, it may take the operands by position. No library is imported to find out.
"""

import functools
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _runtime

_REFUSED = {
    ("numpy.ma", "MaskedArray"): "a masked array would lose its mask; pass x.filled(value)",
    ("scipy.sparse", "sparray"): "a sparse array is not supported; pass x.toarray()",
    ("scipy.sparse", "spmatrix"): "a sparse matrix is not supported; pass x.toarray()",
    ("sparse", "SparseArray"): "a sparse array is not supported; pass x.todense()",
    (
        "dask.array",
        "Array",
    ): "a Dask array would be computed whole; use gemmsmith.dask, or pass x.compute()",
}
# These override NumPy's protocols, but do the arithmetic of plain numbers.
_PLAIN_LIBRARIES = {"jax", "jaxlib", "numpy", "pandas", "polars", "torch", "xarray"}


class LabelledAxis(NamedTuple):
    """What pandas or xarray knows about an axis."""

    name: Hashable | None
    labels: Any  # a pandas Index, or None
    length: int


Axis = LabelledAxis  # the name in stored pickles of a labelled Packed or View


def is_instance(x: object, module: str, name: str) -> bool:
    """A library that is not loaded cannot have made `x`."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def is_pandas(x: object) -> bool:
    return (
        _is_labelled_pandas(x)
        or is_instance(x, "pandas", "Index")
        or is_instance(x, "pandas.api.extensions", "ExtensionArray")
    )


def _is_labelled_pandas(x: object) -> bool:
    return is_instance(x, "pandas", "DataFrame") or is_instance(x, "pandas", "Series")


def _is_xarray(x: object) -> bool:
    return is_instance(x, "xarray", "DataArray") or is_instance(x, "xarray", "Variable")


def column_dtypes(x: Any) -> set[Any]:
    return set(x.dtypes) if x.ndim == 2 else {x.dtype}


def _is_from_plain_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _PLAIN_LIBRARIES


@functools.lru_cache(maxsize=256)
def _overrides_numpy(kind: type) -> bool:
    if issubclass(kind, (_runtime.Wrapper, getattr(sys.modules.get("cupy"), "ndarray", ()))):
        return False
    return any(
        not _is_from_plain_library(base) and vars(base).get(name, plain) is not plain
        for name in ("__array_ufunc__", "__array_function__")
        for plain in [getattr(np.ndarray, name)]
        for base in kind.__mro__
    )


@functools.lru_cache(maxsize=256)
def may_have_meaning(kind: type) -> bool:
    """A quick test, which the types of plain arrays fail."""
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return _overrides_numpy(kind) or bool(libraries & {"pandas", "xarray"})


def has_own_arithmetic(x: Any) -> bool:
    """Whether only NumPy's dispatch to the operand's own code gives the right answer."""
    kind: type = type(x)
    if not may_have_meaning(kind):
        return False
    if _overrides_numpy(kind):
        return not _refusal(x)
    if _is_xarray(x):
        return has_own_arithmetic(x.data)
    if is_pandas(x):  # another library's dtype, such as one with units
        return not all(_is_from_plain_library(type(dtype)) for dtype in column_dtypes(x))
    return is_instance(x, "xarray", "Dataset")


def _refusal(x: object) -> str | None:
    return next((why for where, why in _REFUSED.items() if is_instance(x, *where)), None)


def require_not_refused(x: object) -> None:
    if reason := _refusal(x):
        raise TypeError(reason)


def require_no_meaning(x: object) -> None:
    """Raises TypeError unless `np.asarray(x)` loses nothing but labels."""
    require_not_refused(x)
    if has_own_arithmetic(x):
        raise TypeError(
            f"a {type(x).__name__} has arithmetic of its own, which would be lost; use its "
            "operators, or pass np.asarray(x) if the bare numbers are what you mean"
        )


def axes_of(x: Any) -> tuple[LabelledAxis, ...]:
    """Empty for an operand without labels. A View or a Packed remembers those of its source."""
    if isinstance(x, _runtime.Wrapper):
        return getattr(x, "_axes", ())
    if _is_labelled_pandas(x):
        return tuple(LabelledAxis(None, labels, len(labels)) for labels in x.axes)
    if _is_xarray(x):
        indexes = getattr(x, "indexes", {})
        return tuple(
            LabelledAxis(d, indexes.get(d), n) for d, n in zip(x.dims, x.shape, strict=True)
        )
    return ()


def disagreement(
    operands: Iterable[tuple[str, Sequence[LabelledAxis], Sequence[Hashable]]],
) -> str | None:
    """Says which labels differ, if any do.

    Takes each operand's name, axes and subscripts. Axes meet if their subscripts are equal.
    """
    met: dict[Hashable, list[tuple[str, LabelledAxis]]] = {}
    for name, axes, subscripts in operands:
        for axis, subscript in zip(axes, subscripts, strict=False):
            for other_name, other in met.setdefault(subscript, []):
                if difference := _difference(other, axis):
                    return f"{other_name} and {name} meet along axes with {difference}"
            met[subscript].append((name, axis))
    return None


def _difference(x: LabelledAxis, y: LabelledAxis) -> str | None:
    if x.name is not None and y.name is not None and x.name != y.name:
        return f"different names, {x.name!r} and {y.name!r}"
    if x.labels is not None and y.labels is not None and not x.labels.equals(y.labels):
        return "different labels"
    return None if x.length == y.length else f"different lengths, {x.length} and {y.length}"
