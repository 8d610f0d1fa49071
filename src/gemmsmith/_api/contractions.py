"""Contractions that the C entry hands back, because an operand is no plain NumPy array."""

from typing import Any

import numpy as np

from .. import _runtime
from .._core.contraction.call import Spec
from .._interop import tensors
from .._interop.conversion import as_dtype, as_numpy, device_of, is_tensor
from .._interop.meaning import axes_of, disagreement, has_own_arithmetic, require_not_refused
from .._interop.operands import as_input, unwrapped
from .contraction_programs import call_numpy


def run_foreign_contraction(raw: Any, operands: tuple[Any, ...], out: Any, settings: Any) -> Any:
    spec = Spec.from_runtime(raw)
    for x in (*operands, out):
        require_not_refused(x)
    has_meaning = any(map(has_own_arithmetic, (*operands, out)))
    if settings is None and (has_meaning or difference_in_labels(spec, operands)):
        plain = [np.asarray(x) if isinstance(x, _runtime.Wrapper) else x for x in operands]
        result = call_numpy(spec, plain, out)
        if has_meaning or out is not None:
            return result
        return np.asarray(result)[() if spec.function == "einsum" else ...]
    if is_on_gpu(operands, out):
        # GPU operands start here.
        raise TypeError(f"{spec.function}: GPU operands are not supported")
    has_tensors = any(is_tensor(unwrapped(x)) for x in operands)
    spec, arrays = on_host(spec, operands)
    if is_tensor(out):
        return tensors.write_into(
            out, lambda x: _runtime.contract(spec, arrays, as_numpy(x), settings)
        )
    result = _runtime.contract(spec, arrays, host_out(spec, out), settings)
    return out if out is not None else tensors.from_array(result) if has_tensors else result


def is_on_gpu(operands: tuple[Any, ...], out: Any) -> bool:
    return any(device_of(unwrapped(x)).startswith("cuda") for x in (*operands, out))


def difference_in_labels(spec: Spec, operands: tuple[Any, ...]) -> str | None:
    axes = [axes_of(x) for x in operands]
    if sum(map(bool, axes)) < 2:
        return None
    inputs = spec.equation([np.shape(x) for x in operands]).inputs
    return disagreement(
        (f"operand {i}", *pair) for i, pair in enumerate(zip(axes, inputs, strict=True))
    )


def on_host(spec: Spec, operands: tuple[Any, ...]) -> tuple[Spec, tuple[Any, ...]]:
    """The same call, in a form that the C entry reads."""
    if difference := difference_in_labels(spec, operands):
        raise ValueError(
            f"{spec.function}: {difference}; align them first, "
            "or pass np.asarray(x) to go by position"
        )
    dtypes = {x.dtype for x in map(unwrapped, operands) if is_tensor(x)}
    if len(dtypes) > 1 and spec.dtype is None:
        names = " and ".join(sorted(map(str, dtypes)))
        raise TypeError(f"{spec.function}: the tensors are {names}; convert one with x.to(dtype)")
    spec = spec._replace(dtype=None if spec.dtype is None else as_dtype(spec.dtype))
    return spec, tuple(map(as_input, operands))


def host_out(spec: Spec, out: Any) -> Any:
    if out is not None and not isinstance(out, np.ndarray) and not is_tensor(out):
        raise TypeError(f"{spec.function}: out must be a NumPy array, not {type(out).__name__}")
    return None if out is None else as_numpy(out)
