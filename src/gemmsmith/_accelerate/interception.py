"""Finds where to hook into NumPy. The runtime checks that each is built as it expects."""

import functools
import operator
import warnings

import numpy as np

from .. import _runtime
from .._core.linalg import GUFUNCS
from .tall.hooks import numpy_hooks

# The runtime's name for each hook, and where NumPy keeps it.
HOOKS = {
    **{name: name for name in ("matmul", "vecdot", "matvec", "vecmat", "add", "subtract")},
    **{name: f"{name}._implementation" for name in ("dot", "inner", "vdot")},
    "multiply": "multiply",
    "divide": "divide",
    "reduce": "ufunc.reduce",
    "ndarray.dot": "ndarray.dot",
    "tensordot": "tensordot",
    "einsum": "_core.multiarray.c_einsum",
    "bmm_einsum": "_core.einsumfunc.__dict__",
}
# Before it had bmm_einsum, an optimized einsum gave its pairs to tensordot.
_SINCE = {"matvec": (2, 2), "vecmat": (2, 2), "bmm_einsum": (2, 4)}
_VERSION = tuple(map(int, np.__version__.split(".")[:2]))
# Before 2.1, these had one gufunc for tall matrices and one for wide ones.
_SPLIT_GUFUNCS = {
    "qr_r_raw": "qr_r_raw_{}",
    "svd": "svd_{}",
    "svd_s": "svd_{}_s",
    "svd_f": "svd_{}_f",
}
# What NumPy calls each when it reports a floating-point error. None for one that is silent.
_ERROR_NAMES = {
    **dict.fromkeys(
        ("dot", "ndarray.dot", "inner", "tensordot"), "dot" if _VERSION >= (2, 3) else None
    ),
    "vdot": None,
    "einsum": None,
    "bmm_einsum": "matmul",
}


@functools.cache
def find_hooks() -> None:
    present = (name for name in HOOKS if _SINCE.get(name, ()) <= _VERSION)
    skipped = [name for name in present if not _opens(name, HOOKS[name])]
    skipped += [f"linalg's {name}" for name in GUFUNCS if not _opens_gufunc(name)]
    skipped += [f"linalg.{name}" for name, is_hooked in numpy_hooks().items() if not is_hooked]
    if skipped:
        warnings.warn(
            f"gemmsmith cannot reach {', '.join(skipped)} in NumPy {np.__version__}, "
            "so NumPy runs those calls itself",
            RuntimeWarning,
            stacklevel=1,
        )


def _opens(name: str, path: str) -> bool:
    target = _runtime.attempt(AttributeError, operator.attrgetter(path), np)
    return _runtime.find_hook(name, target, _ERROR_NAMES.get(name, name))


def _opens_gufunc(name: str) -> bool:
    module, results = getattr(np.linalg, "_umath_linalg", None), len(GUFUNCS[name].results)
    is_split = name in _SPLIT_GUFUNCS and not hasattr(module, name)
    names = [_SPLIT_GUFUNCS[name].format(side) for side in "mn"] if is_split else [name]
    spec = "linalg", name
    return all(_runtime.add_stack_hook(getattr(module, x, None), results, spec) for x in names)
