"""Fast matrix products and sums for the shapes real programs have."""

from ._core import command_path as _command_path  # noqa: F401

# isort: split
from . import _runtime
from ._accelerate.notebooks import load_ipython_extension as load_ipython_extension
from ._accelerate.notebooks import unload_ipython_extension as unload_ipython_extension
from ._accelerate.switch import accelerate
from ._api.context import Context, current_context
from ._api.contractions import run_foreign_contraction as _run_foreign_contraction
from ._api.options import DEFAULT_SETTINGS as _DEFAULT_SETTINGS
from ._api.options import kernels, num_threads, options
from ._api.overlap import contract_through_copy as _contract_through_copy
from ._api.overlap import run_overlapping as _run_overlapping
from ._api.plans import plan
from ._api.plans.cpu import Plan
from ._api.programs import plan_program as _plan_program
from ._api.routing import run_foreign as _run_foreign
from ._api.search import nearest
from ._api.tuning.tune import tune
from ._interop.packed import Packed, pack, quantize
from ._interop.views import View, adjoint, conj, matrix_transpose
from ._runtime import add, einsum, geam, gemm, gram, matmul, subtract, tensordot
from ._version import VERSION as __version__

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
    _plan_program,
    (_run_foreign, _run_overlapping),
    (_run_foreign_contraction, _contract_through_copy),
)
