"""Finds the ways into NumPy. The runtime checks that each is built as it expects."""

import functools
import operator
import warnings

import numpy as np

from .. import _runtime

# The runtime's name for each way in, and where NumPy keeps it.
WAYS = {
    **{name: name for name in ("matmul", "vecdot", "matvec", "vecmat", "add", "subtract")},
    **{name: f"{name}._implementation" for name in ("dot", "inner", "vdot")},
    "ndarray.dot": "ndarray.dot",
}
_NEWER = "matvec", "vecmat"  # since NumPy 2.2


@functools.cache
def open_ways() -> None:
    skipped = [name for name, path in WAYS.items() if not _opens(name, path)]
    if skipped:
        warnings.warn(
            f"gemmsmith cannot reach {', '.join(skipped)} in NumPy {np.__version__}, "
            "so NumPy runs those calls itself",
            RuntimeWarning,
            stacklevel=1,
        )


def _opens(name: str, path: str) -> bool:
    try:
        return _runtime.open_way(name, operator.attrgetter(path)(np))
    except AttributeError:
        return name in _NEWER
