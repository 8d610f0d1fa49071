"""cuBLAS and cuBLASLt through ctypes, the one binding whose descriptors work without a driver."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from types import SimpleNamespace
from typing import Any, NamedTuple

from cuda import pathfinder

from .binding import declared


class Operation(IntEnum):
    PLAIN = 0
    TRANSPOSE = 1
    ADJOINT = 2


class BlasMatrix(NamedTuple):
    """A column-major matrix as it is stored, and what is done to it. Steps count elements."""

    operation: Operation
    rows: int
    cols: int
    ld: int
    batch_step: int = 0


DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "complex64": 4,
    "complex128": 5,
    "int32": 10,
    "bfloat16": 14,
}
GEAM_PREFIXES = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
INVALID_VALUE, WRONG_ARCHITECTURE, EXECUTION_FAILED = 7, 8, 13
INTERNAL_ERROR, NOT_SUPPORTED = 14, 15
_ALLOCATION_FAILED = 3

_POINTER = c_void_p
_SET_ATTRIBUTE = [_POINTER, c_int, _POINTER, c_size_t]
_GEAM = [_POINTER, c_int, c_int, c_int64, c_int64, *[_POINTER, _POINTER, c_int64] * 2]
_SIGNATURES: dict[str, dict[str, list[Any]]] = {
    "cublasLt": {
        "cublasLtGetVersion": [],
        "cublasLtGetStatusString": [c_int],
        "cublasLtCreate": [_POINTER],
        "cublasLtMatmulDescCreate": [_POINTER, c_int, c_int],
        "cublasLtMatmulDescSetAttribute": _SET_ATTRIBUTE,
        "cublasLtMatmulDescDestroy": [_POINTER],
        "cublasLtMatrixLayoutCreate": [_POINTER, c_int, c_uint64, c_uint64, c_int64],
        "cublasLtMatrixLayoutSetAttribute": _SET_ATTRIBUTE,
        "cublasLtMatrixLayoutDestroy": [_POINTER],
        "cublasLtMatmulPreferenceCreate": [_POINTER],
        "cublasLtMatmulPreferenceSetAttribute": _SET_ATTRIBUTE,
        "cublasLtMatmulPreferenceDestroy": [_POINTER],
        "cublasLtMatmulAlgoGetHeuristic": [*[_POINTER] * 7, c_int, _POINTER, _POINTER],
        "cublasLtMatmul": [*[_POINTER] * 14, c_size_t, _POINTER],
    },
    "cublas": {
        "cublasCreate_v2": [_POINTER],
        "cublasSetStream_v2": [_POINTER, _POINTER],
        **{f"cublas{x}geam_64": [*_GEAM, _POINTER, c_int64] for x in GEAM_PREFIXES.values()},
    },
}
_RESULTS = {"cublasLtGetVersion": c_size_t, "cublasLtGetStatusString": ctypes.c_char_p}


@functools.cache
def api() -> Any:
    functions: dict[str, Any] = {}
    for name, signatures in _SIGNATURES.items():
        # This finds the copy that PyTorch or CuPy has already loaded, if there is one.
        functions |= declared(pathfinder.load_nvidia_dynamic_lib(name).abs_path, signatures)
    for symbol, result in _RESULTS.items():
        functions[symbol].restype = result
    return SimpleNamespace(**functions)


def version() -> str:
    number = api().cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def check(status: int, action: str) -> None:
    if status:
        reason = api().cublasLtGetStatusString(status).decode()
        kind = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise kind(f"cuBLAS failed to {action}: {reason} (status {status})")


def create(function: Callable[..., int], *arguments: int) -> int:
    made = c_void_p()
    check(function(byref(made), *arguments), "create a handle or descriptor")
    assert made.value
    return made.value
