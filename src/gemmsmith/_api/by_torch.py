"""Calls on tensors while a mode or a tracer watches, spelled in PyTorch's own operators.

Our kernels work on bare memory, where the watcher would see nothing. The dtypes and keywords are
judged by our own rules, on arrays of one element. Sizes may be symbols, so PyTorch judges those.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import CONJUGATED, Activation, Arguments, Call, DType, Function
from .._core.contraction.network import is_view, network_of
from .._core.contraction.spec import Spec
from .._core.contraction.stepwise import in_letters
from .._core.dtypes import kind_of
from .._core.lowering import lower
from .._core.operands import OUT, SLOT_NAMES
from .._core.search import checked_k, metric_named, score_dtype
from .._interop import tensors
from .._interop.conversion import as_dtype, as_numpy, device_of, is_tensor, is_weak_scalar
from .._interop.operands import given_operands, promoted_numbers, unwrapped
from .._interop.torch_modes import is_observed
from .._interop.views import View


def is_needed(operands: Iterable[Any]) -> bool:
    return "torch" in sys.modules and is_observed() and any(map(_holds_tensor, operands))


def run(arguments: Arguments) -> Any:
    """A product or a sum."""
    given = given_operands(arguments)
    numbers = {slot: x for slot, x in given.items() if is_weak_scalar(x)}
    arrays = {slot: _readable(x) for slot, x in given.items() if slot not in numbers}
    arrays |= promoted_numbers(arguments, numbers, arrays)
    device = _device_of(given.values())
    models: dict[str, Any] = {SLOT_NAMES[slot]: _one_element(x) for slot, x in arrays.items()}
    asked = None if arguments.dtype is None else as_dtype(arguments.dtype)
    problem = lower(Call.of(arguments._replace(dtype=asked, **models)))
    inputs = {
        SLOT_NAMES[slot]: _widened(x, problem.dtype, device)
        for slot, x in arrays.items()
        if slot != OUT
    }
    with _without_autocast(device):
        total = _activated(problem.activation, _evaluated(arguments._replace(**inputs)))
    return _delivered(total, problem.dtype, arguments.out)


def contract(spec: Spec, operands: Sequence[Any], out: Any) -> Any:
    """An einsum or a tensordot."""
    torch, device = sys.modules["torch"], _device_of((*operands, out))
    arrays = [_readable(x) for x in operands]
    if spec.dtype is None:
        tensors.require_same_dtype(spec.function, {x.dtype for x in arrays if is_tensor(x)})
    else:
        spec = spec._replace(dtype=as_dtype(spec.dtype))
    models = tuple(map(_one_element, arrays))
    target = None if out is None else _one_element(_readable(out))
    call = Call.from_runtime(_runtime.describe_contraction(spec, models, target))
    network = network_of(call)
    equation = in_letters(network.equation)
    if is_view(call, network):
        return torch.einsum(equation, arrays[0])
    if spec.function == "tensordot":  # unlike einsum, it does not stretch an axis of length one
        spec.equation([x.shape for x in arrays])
    with _without_autocast(device):
        total = torch.einsum(equation, [_widened(x, network.dtype, device) for x in arrays])
    if spec.order in ("F", "f"):
        backwards = list(reversed(range(total.ndim)))
        total = total.permute(backwards).contiguous().permute(backwards)
    elif spec.order not in (None, "K", "k"):
        total = total.contiguous()
    return _delivered(total, network.dtype, out)


def search(
    nearest: Callable[..., Any], queries: Any, points: Any, k: int, metric: str
) -> tuple[Any, Any]:
    """PyTorch has no operator with the same ties and the same exactness, so this is one of ours."""
    queries, points = (_as_tensor(_readable(x), "cpu") for x in (queries, points))
    k = checked_k(queries.shape, points.shape, k)
    scores, indices = _search_operator(nearest)(queries, points, k, metric_named(metric).value)
    return scores, indices


@functools.cache
def _search_operator(nearest: Callable[..., Any]) -> Any:
    torch = sys.modules["torch"]

    def kernel(queries: Any, points: Any, k: int, metric: str) -> Any:
        return nearest(queries, points, k, metric=metric)

    def results(queries: Any, points: Any, k: int, metric: str) -> Any:
        dtype = tensors.torch_dtype(score_dtype(as_dtype(queries.dtype), as_dtype(points.dtype)))
        return tuple(queries.new_empty(queries.shape[0], k, dtype=x) for x in (dtype, torch.int64))

    schema = "(Tensor queries, Tensor points, int k, str metric) -> (Tensor, Tensor)"
    operator = torch.library.custom_op("gemmsmith::nearest", kernel, mutates_args=(), schema=schema)
    operator.register_fake(results)
    return operator


def _evaluated(arguments: Arguments) -> Any:
    """A term whose scalar is zero is left out, so that its NaNs are too."""
    function, a, b, c, bias, weights, _, alpha, beta, *_ = arguments
    torch, is_sum = sys.modules["torch"], function >= Function.GEAM
    if is_sum:
        first, second = (a.clone(), None) if b is None else torch.broadcast_tensors(a, b)
        beta = -1 if function == Function.SUBTRACT else beta
    elif function == Function.GRAM:
        first, second = torch.matmul(a.mH, a if weights is None else a * weights[..., None]), c
    else:
        first, second = torch.matmul(a, b), c
    total = torch.zeros_like(first) if alpha == 0 else _scaled(first, alpha)
    for addend, scalar in (second, beta), (bias, 1):
        if addend is not None and scalar != 0:
            total = total + _scaled(addend.expand_as(total), scalar)
    return total.clone() if total is first and is_sum and b is not None else total


def _scaled(x: Any, scalar: Any) -> Any:
    number = scalar.item() if hasattr(scalar, "item") else scalar
    if number == 1:
        return x
    return x * (number if x.is_floating_point() or x.is_complex() else int(number))


def _activated(activation: Activation, x: Any) -> Any:
    functional = sys.modules["torch"].nn.functional
    match activation:
        case Activation.NONE:
            return x
        case Activation.GELU:
            return functional.gelu(x, approximate="tanh")
        case Activation.GELU_ERF:
            return functional.gelu(x)
    return getattr(functional, activation.name.lower())(x)


def _holds_tensor(x: Any) -> bool:
    return is_tensor(unwrapped(x))


def _device_of(operands: Iterable[Any]) -> str:
    devices = {device_of(unwrapped(x)) for x in operands if x is not None and not is_weak_scalar(x)}
    if len(devices) > 1:
        raise TypeError(f"the operands are on different devices: {' and '.join(sorted(devices))}")
    return devices.pop()


def _readable(x: Any) -> Any:
    """A tensor or a NumPy array."""
    if not _holds_tensor(x):
        return as_numpy(x)
    tensor = unwrapped(x)
    tensors.require_constant(tensor)
    if type(tensor).__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__:
        tensors.require_storage(tensor)
    return tensor.conj() if isinstance(x, View) and x._flags & CONJUGATED else tensor


def _one_element(x: Any) -> np.ndarray:
    return np.zeros((1,) * x.ndim, as_dtype(x.dtype))


def _as_tensor(x: Any, device: str) -> Any:
    return x if is_tensor(x) else tensors.copied(x).to(device)


def _widened(x: Any, dtype: DType, device: str) -> Any:
    """Halves add up in float32. Integers wrap in int64 as they would in their own type."""
    torch, own = sys.modules["torch"], tensors.torch_dtype(dtype)
    wide = torch.int64 if kind_of(dtype) in "biu" else torch.promote_types(own, torch.float32)
    return _cast(_cast(_as_tensor(x, device), own), wide)


def _cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype is dtype else x.to(dtype)


def _without_autocast(device: str) -> Any:
    torch, kind = sys.modules["torch"], device.partition(":")[0]
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else contextlib.nullcontext()


def _delivered(total: Any, dtype: DType, out: Any) -> Any:
    result = _cast(total, tensors.torch_dtype(dtype))
    if out is None:
        return result
    if is_tensor(out):
        return out.copy_(result)
    np.copyto(out, tensors.as_array(result), "unsafe")
    return out
