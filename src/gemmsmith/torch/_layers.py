"""Linear layers that run on gemmsmith's kernels. Pickles name the classes and their attributes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _runtime
from .._interop.tensors import missing_bytes
from .._interop.torch_modes import is_observed
from ._functions import is_transformed, linear
from ._rounded import RoundedWeights
from ._threads import on_torch_threads

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_erf": torch.nn.functional.gelu,
    "gelu": functools.partial(torch.nn.functional.gelu, approximate="tanh"),
}
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_PLAIN = Tensor, torch.nn.Parameter


class Layer(torch.nn.Module):
    """What `convert` adds to a layer's own class, whose `forward` takes the calls we cannot.

    Its names have a prefix, because hooks and wrappers keep theirs, such as `activation`, on the
    same object. Its attributes have no annotations in the class, where TorchScript would read them.
    """

    _gs_original = torch.nn.Module
    _gs_has_row_per_output = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._gs_set_precision(None)

    def _gs_set_precision(self, precision: str | None) -> None:
        self._gs_precision = precision
        self._gs_rounded = RoundedWeights(self._gs_has_row_per_output)
        # Only a layer from an older pickle has one: it applies the GELU that once followed it.
        self._gs_activation: str | None = getattr(self, "_gs_activation", None)

    def _gs_forward(self, x: Tensor) -> Tensor:
        result = self._gs_infer(x, self._gs_activation)
        if result is not None:
            return result
        if self._gs_suits_operator(x):
            weight = self.weight if self._gs_has_row_per_output else self.weight.t()
            result = linear(x, weight, self.bias)
        else:
            result = super().forward(x)
        return ACTIVATIONS[self._gs_activation](result) if self._gs_activation else result

    def _gs_is_ordinary(self) -> bool:
        """A parametrization runs at each reading of its tensor, and may have effects."""
        return "parametrizations" not in self._modules and has_own_forward(self._gs_original)

    def _gs_suits_operator(self, x: Tensor) -> bool:
        """An exported graph is for running elsewhere, and a mode looks for PyTorch's operator."""
        if torch.compiler.is_compiling():
            if torch.compiler.is_exporting() or torch._C._len_torch_function_stack():
                return False
        elif is_observed():
            return False
        return (
            self._gs_is_ordinary()
            and _suit_kernels(x, self.weight, self.bias)
            and not x.is_nested
            and self._gs_fits(x, self.weight)
        )

    def _gs_infer(self, x: Tensor, activation: str | None) -> Tensor | None:
        """The result straight from the kernels, or None if PyTorch has to see the call."""
        if torch.compiler.is_compiling() or is_observed() or is_transformed():
            return None
        if not self._gs_is_ordinary():
            return None
        own = self._parameters  # quicker than the attributes, which first fail as ordinary ones
        ahead = self.__dict__
        if "weight" in own and "bias" in own and "weight" not in ahead and "bias" not in ahead:
            weight, bias = own["weight"], own["bias"]
        else:
            weight, bias = self.weight, self.bias
        if not _suit_kernels(x, weight, bias):
            return None
        if torch.is_grad_enabled() and any(_needs_gradient(t) for t in (x, weight, bias)):
            return None
        if x.is_nested:
            return self._gs_infer_nested(x, activation)
        if not self._gs_fits(x, weight):
            return None
        factor = self._gs_precision and self._gs_rounded.current(weight, self._gs_precision)
        if factor is None:
            factor = weight.t() if self._gs_has_row_per_output else weight
        result = on_torch_threads(_runtime.gemm, x, factor, bias=bias, activation=activation)
        return result if result.dtype is x.dtype else result.to(x.dtype)

    def _gs_fits(self, x: Tensor, weight: Tensor) -> bool:
        shape = weight.shape
        inputs = shape[1] if self._gs_has_row_per_output else shape[0]
        return bool(x.ndim and 0 not in shape and x.shape[-1] == inputs)

    def _gs_infer_nested(self, x: Tensor, activation: str | None) -> Tensor | None:
        """nn.TransformerEncoder drops the padding, and hands its layers such a tensor."""
        sequences = x.unbind()
        if x.dim() != 3 or not all(self._gs_fits(each, self.weight) for each in sequences):
            return None
        rows = self._gs_infer(torch.cat(sequences), activation)
        assert rows is not None
        return torch.nested.as_nested_tensor(list(rows.split([len(each) for each in sequences])))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._gs_rounded.forget()  # another thread may have packed while this one wrote

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super()._apply(*args, **kwargs)
        if not getattr(self._parameters.get("weight"), "is_cpu", True):
            self._gs_rounded.forget()
        return result

    def extra_repr(self) -> str:
        obstacle = self._gs_obstacle()
        own = f"precision=None, live weights: {obstacle}" if obstacle else None
        parts = [
            super().extra_repr(),
            own or f"precision={self._gs_precision!r}",
            self._gs_activation and f"activation={self._gs_activation!r}",
        ]
        return ", ".join(filter(None, parts))

    def _gs_obstacle(self) -> str | None:
        if self._gs_precision is None:
            return None
        if not self._gs_is_ordinary():
            return "parametrized or patched"
        weight = self._parameters.get("weight")
        if type(weight) is not torch.nn.Parameter:
            return "not a plain Parameter"
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            if not is_roundable(weight):
                return "not a matrix of floats on the CPU"
            return self._gs_rounded.obstacle(weight, self._gs_precision)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return {name: x for name, x in state.items() if name != "_gs_rounded"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "_gs_precision" not in state:  # an older pickle
            state.pop("_copy", None)
            state["_gs_precision"] = state.pop("precision", None)
            state["_gs_activation"] = state.pop("activation", None)
        super().__setstate__(state)
        self._gs_set_precision(state["_gs_precision"])


class Linear(Layer, torch.nn.Linear):
    _gs_original = torch.nn.Linear

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            product = torch.nn.functional.linear(input, self.weight, self.bias)
            return scripted(product, self._gs_activation)
        else:
            return self._gs_forward(input)

    def _gs_widths(self) -> tuple[int, int]:
        return self.in_features, self.out_features


def scripted(product: Tensor, activation: str | None) -> Tensor:
    """ACTIVATIONS, in a form that TorchScript compiles."""
    if activation is None:
        return product
    form = "tanh" if activation == "gelu" else "none"
    return torch.nn.functional.gelu(product, approximate=form)


def is_roundable(weight: Any) -> bool:
    return bool(
        type(weight) is torch.nn.Parameter
        and weight.is_cpu
        and weight.layout is torch.strided
        and weight.dtype in _FLOATS
        and weight.ndim == 2
        and weight.numel()
        and missing_bytes(weight) == 0
    )


def has_own_forward(kind: Any) -> bool:
    """False if the class has been patched. `functools.wraps` copies a name, but not the globals."""
    return bool(getattr(kind.forward, "__globals__", {}).get("__name__") == kind.__module__)


def _suit_kernels(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Otherwise PyTorch does the work, or says what is wrong."""
    if type(x) not in _PLAIN or type(weight) not in _PLAIN:
        return False
    dtype = x.dtype
    return bool(
        x.is_cpu
        and weight.is_cpu
        and dtype is weight.dtype
        and dtype in _FLOATS
        and x.layout is weight.layout is torch.strided
        and weight.ndim == 2
        and (bias is None or (type(bias) in _PLAIN and bias.dtype is dtype and bias.is_cpu))
        and not torch.is_autocast_enabled("cpu")
    )


def _needs_gradient(x: Tensor | None) -> bool:
    return x is not None and x.requires_grad
