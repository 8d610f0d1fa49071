"""Contractions that the C entry hands back, because an operand is no plain NumPy array."""

import functools
from typing import Any

import numpy as np

from .. import _runtime
from .._core.contraction.spec import Spec
from .._core.dtypes import promote
from .._interop import tensors
from .._interop.conversion import as_dtype, as_numpy, device_of, is_tensor
from .._interop.meaning import axes_of, disagreement, has_own_arithmetic, require_not_refused
from .._interop.operands import as_input, unwrapped
from . import by_torch
from .contraction_programs import call_numpy
from .routing import gpu


def run_foreign_contraction(raw: Any, operands: tuple[Any, ...], out: Any, settings: Any) -> Any:
    spec = Spec.from_runtime(raw)
    for x in (*operands, out):
        require_not_refused(x)
    has_meaning = any(map(has_own_arithmetic, (*operands, out)))
    if settings is None and (has_meaning or difference_in_labels(spec, operands)):
        plain = [np.asarray(x) if isinstance(x, _runtime.Wrapper) else x for x in operands]
        if not has_meaning and len(plain) > 2:  # NumPy's own path would promote pair by pair
            plain = [np.asarray(x) for x in plain]
            common = promote(*(x.dtype for x in plain))
            plain = [x.astype(common, copy=False) for x in plain]
        result = call_numpy(spec, plain, out)
        if has_meaning or out is not None:
            return result
        return np.asarray(result)[() if spec.function == "einsum" else ...]
    if by_torch.is_needed((*operands, out)):
        return by_torch.contract(spec, operands, out)
    if is_on_gpu(operands, out):
        if settings is not None:
            raise ValueError("these inputs do not fit the plan: it is for the CPU, not for a GPU")
        return run_on_gpu(raw, operands, out)
    has_tensors = any(is_tensor(unwrapped(x)) for x in operands)
    spec, arrays = on_host(spec, operands)
    if is_tensor(out):
        return tensors.write_into(
            out, lambda x: _runtime.contract(spec, arrays, as_numpy(x), settings)
        )
    result = _runtime.contract(spec, arrays, host_out(spec, out), settings)
    return out if out is not None else tensors.from_array(result) if has_tensors else result


def run_on_gpu(raw: Any, operands: tuple[Any, ...], out: Any, plan: Any = None) -> Any:
    contract = functools.partial(gpu().contract, raw, operands, plan=plan)
    return tensors.write_into(out, contract) if is_tensor(out) else contract(out)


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
    if spec.dtype is None:
        dtypes = {x.dtype for x in map(unwrapped, operands) if is_tensor(x)}
        tensors.require_same_dtype(spec.function, dtypes)
    spec = spec._replace(dtype=None if spec.dtype is None else as_dtype(spec.dtype))
    return spec, tuple(map(as_input, operands))


def host_out(spec: Spec, out: Any) -> Any:
    if out is not None and not isinstance(out, np.ndarray) and not is_tensor(out):
        raise TypeError(f"{spec.function}: out must be a NumPy array, not {type(out).__name__}")
    return None if out is None else as_numpy(out)
