"""Fast matrix products and sums for the shapes real programs have."""

from ._core import command_path as _command_path  # noqa: F401

# isort: split
import typing as _typing

from . import _runtime
from ._accelerate.notebooks import load_ipython_extension as load_ipython_extension
from ._accelerate.notebooks import unload_ipython_extension as unload_ipython_extension
from ._accelerate.switch import accelerate
from ._api.context import Context, current_context
from ._api.options import DEFAULT_SETTINGS as _DEFAULT_SETTINGS
from ._api.options import kernels, num_threads, options
from ._core.imports import late_function as _late_function
from ._core.imports import late_import as _late_import
from ._runtime import add, einsum, geam, gemm, gram, matmul, subtract, tensordot
from ._version import VERSION as __version__

# Most programs use none of these, so each is imported when it is first asked for.
_LATE_NAMES = {
    **dict.fromkeys(("Plan", "plan"), "gemmsmith._api.plans"),
    **dict.fromkeys(("Packed", "pack", "quantize"), "gemmsmith._interop.packed"),
    **dict.fromkeys(("View", "adjoint", "conj", "matrix_transpose"), "gemmsmith._interop.views"),
    "nearest": "gemmsmith._api.search",
    "tune": "gemmsmith._api.tuning.tune",
}

if _typing.TYPE_CHECKING:
    from ._api.plans import plan
    from ._api.plans.cpu import Plan
    from ._api.search import nearest
    from ._api.tuning.tune import tune
    from ._interop.packed import Packed, pack, quantize
    from ._interop.views import View, adjoint, conj, matrix_transpose
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE_NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_late_import(_LATE_NAMES[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATE_NAMES})


__all__ = [
    "Context",
    "Packed",
    "Plan",
    "View",
    "__version__",
    "accelerate",
    "add",
    "adjoint",
    "conj",
    "current_context",
    "einsum",
    "geam",
    "gemm",
    "gram",
    "kernels",
    "matmul",
    "matrix_transpose",
    "nearest",
    "num_threads",
    "options",
    "pack",
    "plan",
    "quantize",
    "subtract",
    "tensordot",
    "tune",
]

_runtime.set_callbacks(
    _DEFAULT_SETTINGS,
    _late_function("gemmsmith._api.recall", "program_for"),
    (
        _late_function("gemmsmith._api.routing", "run_foreign"),
        _late_function("gemmsmith._api.overlap", "run_overlapping"),
    ),
    (
        _late_function("gemmsmith._api.contractions", "run_foreign_contraction"),
        _late_function("gemmsmith._api.overlap", "contract_through_copy"),
    ),
)
