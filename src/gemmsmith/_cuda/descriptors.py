"""One cuBLASLt product: its descriptors and the algorithm to use, made once and run often."""

import contextlib
import ctypes
import functools
import threading
import weakref
from ctypes import byref, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from .._core.call import Activation, DType
from . import cublas
from .arguments import STREAM, PointerTo, Relative, ScalarArguments
from .commands import CommandList, DeviceRequest, OnFailure
from .cublas import BlasMatrix, api, check
from .driver import Device

_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32I, _COMPUTE_TF32 = 68, 70, 72, 77
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_BATCH_COUNT, _BATCH_STEP = 5, 6
_MAX_WORKSPACE, _REDUCTIONS, _ALIGNMENT_A = 1, 3, 5
_PLAIN_EPILOGUE, _WITH_BIAS = 1, 4
_ACTIVATIONS = {Activation.NONE: 0, Activation.GELU: 32}
# Other schemes add a split depth's partial sums in the output's type, which can be a half.
_REDUCE_IN_COMPUTE_TYPE = 2
_REFUSALS = (cublas.NOT_SUPPORTED, cublas.INVALID_VALUE, cublas.WRONG_ARCHITECTURE)
# An algorithm that the heuristic offers can still fail to launch, and another then often works.
_LAUNCH_REFUSALS = (*_REFUSALS, cublas.EXECUTION_FAILED, cublas.INTERNAL_ERROR)
MAX_ALGORITHMS = 8  # that the heuristic is asked for


class Recipe(NamedTuple):
    """d = activation(alpha * a @ b + beta * c + bias)"""

    matrices: tuple[BlasMatrix, ...]  # a, b, c and d
    alignments: tuple[int, ...]  # of those four, in bytes
    count: int  # type: ignore[assignment]
    factor_type: DType
    result_type: DType
    scale_type: DType
    bias_alignment: int  # zero without a bias
    activation: Activation
    tf32: bool

    @property
    def compute_type(self) -> int:
        if self.scale_type.kind == "i":
            return _COMPUTE_32I
        if self.scale_type.char in "dD":
            return _COMPUTE_64F
        return _COMPUTE_TF32 if self.tf32 and self.factor_type.char in "fF" else _COMPUTE_32F


class _OfferedAlgorithm(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_uint64 * 8),
        ("workspace", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


class MatmulAddresses(NamedTuple):
    a: Relative
    b: Relative
    c: Relative
    d: Relative
    bias: Relative
    workspace: Relative


class LtMatmul:
    """Takes the heuristic's best algorithm that has not been refused, if `is_supported`.

    Tuning may have found that the one of rank `preferred` is quicker still.
    """

    def __init__(self, recipe: Recipe, request: DeviceRequest, preferred: int = 0) -> None:
        # Freed with the last reference, so eviction cannot pull them from under a running call.
        owned = contextlib.ExitStack()
        weakref.finalize(self, owned.close).atexit = False
        self.recipe, self._handle = recipe, request.handles.lt
        self._operation = _operation(recipe, owned)
        types = (recipe.factor_type,) * 2 + (recipe.result_type,) * 2
        pairs = list(zip(recipe.matrices, types, strict=True))
        # Equal layouts share a descriptor, which is how cuBLASLt expects c to be d in place.
        made = {pair: _layout(*pair, recipe.count, owned) for pair in set(pairs)}
        self._layouts = [made[pair] for pair in pairs]
        usable = [
            (rank, choice)
            for rank, choice in enumerate(self._offered(request.device))
            if not choice.state and (recipe, rank) not in request.refused
        ]
        self.is_supported = bool(usable)
        self._rank, self._algorithm = min(
            usable, key=lambda x: x[0] != preferred, default=(0, _OfferedAlgorithm())
        )
        self.workspace_bytes: int = self._algorithm.workspace
        self._bias_lock = threading.Lock()

    def _offered(self, device: Device) -> list[_OfferedAlgorithm]:
        choices, found = (_OfferedAlgorithm * MAX_ALGORITHMS)(), c_int()
        with contextlib.ExitStack() as brief:
            status = api().cublasLtMatmulAlgoGetHeuristic(
                *(self._handle, self._operation, *self._layouts),
                *(_preference(self.recipe, device, brief), MAX_ALGORITHMS, choices, byref(found)),
            )
        if status in _REFUSALS:
            return []
        check(status, "choose an algorithm")
        return choices[: found.value]

    def add_to(
        self,
        commands: CommandList,
        at: MatmulAddresses,
        alpha: ScalarArguments,
        beta: ScalarArguments,
    ) -> None:
        commands.owned.append(self)
        fail = functools.partial(check, action="launch a product")
        if self.recipe.bias_alignment:
            # The bias's address lives in the descriptor, which threads share.
            commands.lock = commands.lock or self._bias_lock
            attribute = (
                self._operation,
                _BIAS_POINTER,
                PointerTo([at.bias]),
                ctypes.sizeof(c_void_p),
            )
            commands.add_call(api().cublasLtMatmulDescSetAttribute, attribute, OnFailure(fail))
        in_a, in_b, in_c, in_d = self._layouts
        scale_type = self.recipe.scale_type
        arguments = (
            self._handle, self._operation,
            alpha.as_type(scale_type), at.a, in_a, at.b, in_b,
            beta.as_type(scale_type), at.c, in_c, at.d, in_d,
            ctypes.addressof(self._algorithm), at.workspace, self.workspace_bytes, STREAM,
        )  # fmt: skip
        on_failure = OnFailure(fail, choice=(self.recipe, self._rank), refusals=_LAUNCH_REFUSALS)
        commands.add_call(api().cublasLtMatmul, arguments, on_failure)


def _make(kind: str, owner: contextlib.ExitStack, *arguments: int) -> int:
    made = cublas.create(getattr(api(), f"cublasLt{kind}Create"), *arguments)
    owner.callback(getattr(api(), f"cublasLt{kind}Destroy"), made)
    return made


def _set(kind: str, target: int, attribute: int, value: Any) -> None:
    setter = getattr(api(), f"cublasLt{kind}SetAttribute")
    check(setter(target, attribute, byref(value), ctypes.sizeof(value)), "set an attribute")


def _operation(recipe: Recipe, owner: contextlib.ExitStack) -> int:
    scale_type = cublas.DATA_TYPES[recipe.scale_type.name]
    made = _make("MatmulDesc", owner, recipe.compute_type, scale_type)
    _set("MatmulDesc", made, _TRANSA, c_int32(recipe.matrices[0].operation))
    _set("MatmulDesc", made, _TRANSB, c_int32(recipe.matrices[1].operation))
    epilogue = _ACTIVATIONS[recipe.activation] | (_WITH_BIAS if recipe.bias_alignment else 0)
    _set("MatmulDesc", made, _EPILOGUE, c_uint32(epilogue or _PLAIN_EPILOGUE))
    if recipe.bias_alignment:
        # The heuristic looks at this address for its alignment, and does not follow it.
        _set("MatmulDesc", made, _BIAS_POINTER, c_void_p(4096 + recipe.bias_alignment))
    return made


def _layout(matrix: BlasMatrix, dtype: DType, count: int, owner: contextlib.ExitStack) -> int:
    data_type = cublas.DATA_TYPES[dtype.name]
    made = _make("MatrixLayout", owner, data_type, matrix.rows, matrix.cols, matrix.ld)
    if count > 1:
        _set("MatrixLayout", made, _BATCH_COUNT, c_int32(count))
        _set("MatrixLayout", made, _BATCH_STEP, c_int64(matrix.batch_step))
    return made


def _preference(recipe: Recipe, device: Device, owner: contextlib.ExitStack) -> int:
    made = _make("MatmulPreference", owner)
    workspace = 32 << 20 if device.architecture >= 90 else 4 << 20  # the manual's advice
    _set("MatmulPreference", made, _MAX_WORKSPACE, c_uint64(workspace))
    _set("MatmulPreference", made, _REDUCTIONS, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
    for offset, alignment in enumerate(recipe.alignments):
        _set("MatmulPreference", made, _ALIGNMENT_A + offset, c_uint32(alignment))
    return made
