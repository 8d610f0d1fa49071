"""PyTorch's rules, on any device. This never imports it."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import Arguments, DType, Function, span
from .._core.dtypes import is_bfloat16
from .._core.operands import SLOT_NAMES, WEIGHTS
from .torch_modes import is_observed, is_traced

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
    """Raises TypeError unless the tensor is just numbers at an address; ValueError if none are."""
    torch = _torch()
    require_constant(tensor)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} hides its memory; pass a plain tensor")
    if is_traced():
        raise TypeError(
            "PyTorch is tracing, and would take what gemmsmith reads from this tensor for a "
            "constant; pack or plan before the trace, pass scalars as numbers, and out as a tensor"
        )
    require_storage(tensor)


def require_constant(tensor: Any) -> None:
    """Raises TypeError unless the tensor is strided, and no gradient has to pass through it."""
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


def require_storage(tensor: Any) -> None:
    if missing := missing_bytes(tensor):
        raise ValueError(
            f"the storage of a tensor of shape {tuple(tensor.shape)} was freed or shrunk, "
            f"and lacks {missing} bytes"
        )


def missing_bytes(tensor: Any) -> int:
    """Offloading frees a tensor's storage and leaves its shape."""
    reach = tensor.numel()
    if not reach:
        return 0
    if not tensor.is_contiguous():
        reach = span(tensor.shape, tensor.stride(), 1)[1]
    needed: int = (tensor.storage_offset() + reach) * tensor.itemsize
    size: int = tensor.untyped_storage().nbytes()
    return max(needed - size, 0)


def _is_transformed(torch: Any, tensor: Any) -> bool:
    forward_ad = torch.autograd.forward_ad
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor)) or (
        forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    )


def require_one_dtype(function: Function | str, inputs: Iterable[tuple[int, Any]]) -> None:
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
    """A CPU tensor's memory, to read during one call. It is copied only if it has to be resolved.

    `Tensor.numpy()` would count as a write, and forbid resizing the tensor for good.
    """
    require_plain(tensor)
    torch, dtype, tensor = _torch(), numpy_dtype(tensor.dtype), resolved(tensor)
    if torch._C._are_functorch_transforms_active() and _wraps_new_tensors(torch):
        raise TypeError(_TRANSFORMED)
    _serve_from_c(torch)
    if not tensor.numel() or tensor._is_zerotensor():  # these have no address
        return np.zeros(tensor.shape, dtype)
    address = torch._C._data_address(tensor) + tensor.storage_offset() * dtype.itemsize
    array: np.ndarray = _runtime.array_in_storage(
        tensor.untyped_storage(), address, dtype, tensor.shape, tensor.stride()
    )
    return array


def _wraps_new_tensors(torch: Any) -> bool:
    """Under such a transform a result would have no address, even if the inputs are constants."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(torch.empty(0, device="cpu")))


def exported(tensor: Any) -> np.ndarray:
    """A CPU tensor's memory, for the user to keep and to write. PyTorch has to know of that."""
    require_plain(tensor)
    dtype, tensor = numpy_dtype(tensor.dtype), resolved(tensor.detach())
    if is_bfloat16(dtype):
        tensor = tensor.view(_torch().int16)
    array: np.ndarray = tensor.numpy().view(dtype)
    return array


@functools.cache
def _serve_from_c(torch: Any) -> None:
    """From here on, the C entry reads plain float32 and float64 tensors by itself."""
    forward_ad, is_grad_enabled = torch.autograd.forward_ad, torch.is_grad_enabled
    is_in_transform, cpu = torch._C._are_functorch_transforms_active, torch.device("cpu")

    def is_recording() -> bool | None:
        if forward_ad._current_level >= 0 or is_in_transform() or is_observed():
            return None
        return is_grad_enabled()  # type: ignore[no-any-return]

    def new_tensor(
        shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: DType
    ) -> tuple[Any, int]:
        own = torch_dtype(dtype)
        try:
            if strides is None:
                x = torch.empty(*shape, dtype=own, device=cpu)
            else:
                x = torch.empty_strided(shape, _in_elements(strides, dtype), dtype=own, device=cpu)
        except RuntimeError as error:
            raise MemoryError(str(error)) from error
        return x, x.data_ptr()

    _runtime.serve_tensors(
        getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        torch.Tensor,
        torch.nn.Parameter,
        torch.UntypedStorage,
        torch._C._is_cow_tensor,
        new_tensor,
        from_array,
        is_recording,
    )


def _in_elements(strides: tuple[int, ...], dtype: DType) -> list[int]:
    return [x // dtype.itemsize for x in strides]


def share_plain(arguments: Arguments) -> tuple[Any, ...] | None:
    """A short cut for the usual call: the arguments with NumPy's arrays in place of tensors.

    None unless all operands are CPU tensors of one dtype, and none is lazily conjugated.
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
        if type(x) is not torch.Tensor or x.dtype is not a.dtype or not x.is_cpu or x.is_conj():
            return None
        shared[place] = as_array(x)
    return tuple(shared)


def from_array(result: np.ndarray | np.generic) -> Any:
    """A call's result, as a tensor that PyTorch can resize."""
    torch, array = _torch(), np.asarray(result)
    if isinstance(array.base, torch.Tensor):  # the C entry had PyTorch allocate it
        return array.base
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, torch.UntypedStorage):
        return copied(array)
    view = torch.empty(0, dtype=torch_dtype(array.dtype), device="cpu")  # of einsum's operand
    start = torch._C._data_address(view.set_(owner))
    offset = (array.ctypes.data - start) // array.itemsize
    return view.set_(owner, offset, array.shape, _in_elements(array.strides, array.dtype))


def copied(array: np.ndarray) -> Any:
    """A tensor with the array's values, and its order of axes."""
    dtype = torch_dtype(array.dtype)
    if not array.size:  # NumPy gives it strides of zero, which `Tensor.view(dtype)` refuses
        return _torch().empty(array.shape, dtype=dtype, device="cpu")
    array = array.astype(numpy_dtype(dtype), copy=False)
    if not array.flags.writeable or min(array.strides, default=0) < 0:  # PyTorch takes neither
        array = array.copy()
    if is_bfloat16(array.dtype):
        return _torch().from_numpy(array.view(np.int16)).view(dtype).clone()
    return _torch().from_numpy(array.view(numpy_dtype(dtype))).clone()


def write_into(out: Any, write: Callable[[Any], object]) -> Any:
    """Has `write` fill a tensor that stands for `out`, and lets autograd know that it changed."""
    require_plain(out)
    target = resolved(out)
    target.data_ptr()  # asks for a writable address, which ends any copy-on-write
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
