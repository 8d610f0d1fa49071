"""PyTorch's rules, on any device. This never imports it."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import Arguments, DType, Function
from .._core.dtypes import is_bfloat16
from .._core.operands import SLOT_NAMES, WEIGHTS

_TRANSFORMED = (
    "a tensor carries forward-mode gradients or is inside a torch.func transform, which "
    "gemmsmith does not record; pass x.detach(), outside any transform"
)


def _torch() -> Any:
    return sys.modules["torch"]


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError as error:
            raise TypeError("bfloat16 tensors need ml_dtypes: pip install ml_dtypes") from error
        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    if name not in {np.dtype(code).name for code in "?bBhHiIqQefdFD"}:
        raise TypeError(f"{dtype} is not supported; convert the tensor with x.to(dtype)")
    return np.dtype(name)


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    if dtype.kind == "O" or dtype.char in "gG":
        raise TypeError(f"a tensor cannot hold a result of dtype {dtype}")
    return getattr(_torch(), dtype.name)


def require_plain(tensor: Any) -> None:
    """Raises TypeError unless the tensor is just numbers at an address."""
    torch = _torch()
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "a tensor needs gradients, which gemmsmith does not record; "
            "pass x.detach() or call under torch.no_grad()"
        )
    if _is_transformed(torch, tensor):
        raise TypeError(_TRANSFORMED)
    if tensor.is_nested:
        raise TypeError("a nested tensor is not supported; pass each of x.unbind()")
    if tensor.layout is not torch.strided:
        raise TypeError(f"a {tensor.layout} tensor is not supported; pass x.to_dense()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} hides its memory; pass a plain tensor")


def _is_transformed(torch: Any, tensor: Any) -> bool:
    forward_ad = torch.autograd.forward_ad
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor)) or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    )


def require_one_dtype(function: Function, inputs: Iterable[tuple[int, Any]]) -> None:
    """PyTorch and NumPy promote differently, so neither is assumed. Takes slots and dtypes."""
    (first, model), *others = inputs
    for slot, dtype in others:
        if dtype != model and not (slot == WEIGHTS and dtype == model.to_real()):
            raise TypeError(
                f"{function}: {SLOT_NAMES[first]} is {model} but {SLOT_NAMES[slot]} is "
                f"{dtype}; convert one with x.to(dtype), or pass dtype="
            )


def require_same_dtype(function: str, dtypes: set[Any]) -> None:
    """The same rule for a contraction, whose operands have no names."""
    if len(dtypes) > 1:
        names = " and ".join(sorted(map(str, dtypes)))
        raise TypeError(f"{function}: the tensors are {names}; convert one with x.to(dtype)")


def resolved(tensor: Any) -> Any:
    """The tensor itself, or a copy if PyTorch has yet to conjugate or negate it."""
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def as_array(tensor: Any) -> np.ndarray:
    """Shares a CPU tensor's memory, unless it has to be resolved."""
    require_plain(tensor)
    dtype = numpy_dtype(tensor.dtype)
    tensor = resolved(tensor.detach() if tensor.requires_grad else tensor)
    try:
        array: np.ndarray = (tensor.view(_torch().int16) if is_bfloat16(dtype) else tensor).numpy()
    except RuntimeError as error:
        if _torch()._C._are_functorch_transforms_active():  # some hide even a constant's memory
            raise TypeError(_TRANSFORMED) from error
        raise
    return array.view(dtype) if is_bfloat16(dtype) else array


@functools.cache
def _serve_from_c(torch: Any) -> None:
    """From here on, the C entry reads plain float32 and float64 tensors by itself."""
    forward_ad, is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
    is_in_transform = torch._C._are_functorch_transforms_active

    def is_recording() -> bool | None:
        return None if forward_ad._current_level >= 0 or is_in_transform() else is_grad_enabled()

    table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(table).__name__ == "PyCapsule":  # older versions of PyTorch have none
        types = torch.Tensor, torch.nn.Parameter
        _runtime.serve_tensors(table, *types, torch.from_numpy, from_array, is_recording)


def share_plain(arguments: Arguments) -> tuple[Any, ...] | None:
    """A short cut for the usual call: the arguments with NumPy's arrays in place of tensors.

    None unless all operands are tensors of one dtype that PyTorch shares as they are.
    """
    torch, a = sys.modules.get("torch"), arguments.a
    if (
        not torch
        or type(a) is not torch.Tensor
        or arguments.b is None
        or arguments.dtype is not None
    ):
        return None
    shared = list(arguments)
    for place, x in enumerate(arguments.operands, start=1):
        if x is None:
            continue
        if type(x) is not torch.Tensor or x.dtype is not a.dtype or _is_transformed(torch, x):
            return None
        try:
            shared[place] = x.numpy()
        except (RuntimeError, TypeError):  # the long way converts it, or says what is wrong
            return None
    return tuple(shared)


def from_array(result: np.ndarray | np.generic) -> Any:
    _serve_from_c(_torch())
    array = np.asarray(result)
    if array.dtype.char in "fdFD":
        return _torch().from_numpy(array)
    dtype = torch_dtype(array.dtype)
    if is_bfloat16(array.dtype):
        return _torch().from_numpy(array.view(np.int16)).view(dtype)
    return _torch().from_numpy(array.view(numpy_dtype(dtype)))


def write_into(out: Any, write: Callable[[Any], object]) -> Any:
    """Has `write` fill a tensor that stands for `out`, and lets autograd know that it changed."""
    require_plain(out)
    target = resolved(out)
    write(target)
    if target is out:
        _torch().autograd.graph.increment_version(out)
    else:
        out.copy_(target)
    return out


def run_into(arguments: Arguments, run: Callable[[Arguments], object]) -> Any:
    """Runs a call whose `out` is a tensor."""
    out = arguments.out
    return write_into(out, lambda x: run(arguments if x is out else arguments._replace(out=x)))
