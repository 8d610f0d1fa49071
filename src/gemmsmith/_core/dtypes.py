"""Which type a call computes and returns."""

import inspect

import numpy as np

from .. import _runtime
from .call import ROUNDS_ROWS, Activation, Call, DType, Scale
from .operands import OUT, SLOT_NAMES, WEIGHTS

# Without NumPy's dispatcher, which is Python, and so a place for a signal handler to raise.
_result_type = inspect.unwrap(np.result_type)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def kind_of(dtype: DType) -> str:
    return "f" if is_bfloat16(dtype) else dtype.kind


def needs_numpy(dtype: DType) -> bool:
    return dtype.char in "gGO"


def is_same_kind_cast(source: DType, target: DType) -> bool:
    kinds = "buifcO"  # NumPy's same_kind rule allows casts rightwards
    return kinds.find(kind_of(source)) <= kinds.find(kind_of(target))


def result_dtype(call: Call) -> DType:
    """Raises TypeError unless every operand, scalar and cast of the call suits that type."""
    dtypes = {slot: array.dtype for slot, array in enumerate(call.arrays) if array}
    for slot, dtype in dtypes.items():
        _require_number(call, SLOT_NAMES[slot], dtype)
    out = dtypes.pop(OUT, None)
    if WEIGHTS in dtypes and dtypes[WEIGHTS].kind == "c":
        raise TypeError(f"gram: weights must be real, not {dtypes[WEIGHTS]}")

    if call.dtype is None:
        result = promote(*dtypes.values())
    else:
        _require_number(call, "the result", call.dtype)
        result = call.dtype
        for slot, dtype in dtypes.items():
            _require_cast(call, SLOT_NAMES[slot], dtype, result)
    result = np.dtype(result.type)  # native, and without metadata, which cache keys leave out
    if out is not None:
        _require_cast(call, "the result to out", result, out)
    _check_scalars(call, result)
    if call.arrays.b and call.arrays.b.flags & ROUNDS_ROWS:
        _require_roundable(call, result)
    if call.activation is not Activation.NONE and kind_of(result) != "f":
        raise TypeError(f"gemm: an activation needs a real floating-point result, not {result}")
    return result


def promote(*dtypes: DType) -> DType:
    """All at once: int16, uint16 and float32 give float32, though the first two give int32."""
    common: DType | None = _runtime.attempt(TypeError, _result_type, *dtypes)
    if common is None:
        # ml_dtypes promotes bfloat16 with few types; NumPy's ufuncs then widen it to float32.
        return np.result_type(*(np.float32 if is_bfloat16(x) else x for x in dtypes))
    return common


def _require_number(call: Call, name: str, dtype: DType) -> None:
    if kind_of(dtype) not in "biufcO":
        raise TypeError(f"{call.kind}: {name} has dtype {dtype}, which is not a supported number")


def _require_cast(call: Call, name: str, source: DType, target: DType) -> None:
    if not is_same_kind_cast(source, target):
        raise TypeError(
            f"{call.kind}: cannot cast {name} from {source} to {target} "
            "with casting rule 'same_kind'"
        )


def _require_roundable(call: Call, result: DType) -> None:
    for dtype in (result, *(x.dtype for x in call.arrays if x)):
        if dtype.kind == "c" or needs_numpy(dtype):
            raise TypeError(
                f"{call.kind}: a product that rounds a to int8 cannot involve {dtype}; "
                "quantize b with activations=False"
            )


def _check_scalars(call: Call, result: DType) -> None:
    kind = kind_of(result)
    scales = {call.alpha, call.beta}
    if call.has_complex_scalar and kind not in "cO":
        raise TypeError(
            f"{call.kind}: a complex alpha or beta cannot scale a {result} result; "
            "pass a complex dtype="
        )
    if kind in "biu" and Scale.REAL in scales:
        raise TypeError(
            f"{call.kind}: a fractional alpha or beta cannot scale a {result} result; "
            "pass a floating-point dtype="
        )
    if kind == "b" and (call.kind == "subtract" or scales - {Scale.ZERO, Scale.ONE}):
        raise TypeError(
            f"{call.kind}: a bool result cannot be negated or scaled; "
            "use an integer dtype or np.logical_xor"
        )
