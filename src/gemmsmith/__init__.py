"""Fast matrix products and sums for the shapes real programs have."""

from . import _runtime
from ._accelerate import accelerate
from ._context import DEFAULT_SETTINGS as _DEFAULT_SETTINGS
from ._context import Context, current_context, kernels, num_threads, options
from ._foreign import run_foreign as _run_foreign
from ._foreign import run_overlapping as _run_overlapping
from ._packed import Packed, pack
from ._plan import Plan, plan
from ._runtime import add, geam, gemm, gram, matmul, subtract
from ._tuning.tune import tune
from ._version import VERSION as __version__
from ._views import View, adjoint, conj, matrix_transpose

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
    "geam",
    "gemm",
    "gram",
    "kernels",
    "matmul",
    "matrix_transpose",
    "num_threads",
    "options",
    "pack",
    "plan",
    "subtract",
    "tune",
]

_runtime.set_hooks(_DEFAULT_SETTINGS, _run_foreign, _run_overlapping)
