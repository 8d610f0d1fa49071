"""What `convert` knows of the package transformers. Only its models lead here."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as every_module
from transformers import activations, pytorch_utils

from ._layers import Layer, Linear, has_own_forward, scripted

_ACTIVATIONS = {activations.GELUActivation: "gelu_erf", activations.NewGELUActivation: "gelu"}


class Conv1D(Layer, pytorch_utils.Conv1D):
    _gs_original = pytorch_utils.Conv1D
    _gs_has_row_per_output = False
    __repr__ = torch.nn.Module.__repr__  # its own leaves out `extra_repr`

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            product = torch.nn.functional.linear(x, self.weight.t(), self.bias)
            return scripted(product, self._gs_activation)
        else:
            return self._gs_forward(x)

    def _gs_widths(self) -> tuple[int, int]:
        return self.nx, self.nf

    def extra_repr(self) -> str:
        return f"nf={self.nf}, nx={self.nx}, {super().extra_repr()}"


class _Intermediate(torch.nn.Module):
    """A block that runs a layer and its GELU as one product, in any call where nothing could tell.

    The two stay in their places, so whatever wraps, hooks or replaces one gets the usual forward.
    """

    _gs_parts = "dense", "intermediate_act_fn"

    def forward(self, hidden_states: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.intermediate_act_fn(self.dense(hidden_states))
        else:
            result = _fused(self, self.dense, self.intermediate_act_fn, hidden_states)
            return super().forward(hidden_states) if result is None else result


class _Mlp(torch.nn.Module):
    """The same, for a block that goes on to a second layer."""

    _gs_parts = "c_fc", "act", "c_proj", "dropout"

    def forward(self, hidden_states: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self.dropout(self.c_proj(self.act(self.c_fc(hidden_states))))
        else:
            result = _fused(self, self.c_fc, self.act, hidden_states)
            if result is None:
                return super().forward(hidden_states)
            return self.dropout(self.c_proj(result))


# By the name of the library's class: its model, and our forward for it.
_BLOCKS: dict[str, tuple[str, Any]] = {
    "BertIntermediate": ("bert", _Intermediate),
    "RobertaIntermediate": ("roberta", _Intermediate),
    "MPNetIntermediate": ("mpnet", _Intermediate),
    "GPT2MLP": ("gpt2", _Mlp),
}


def adapt(module: torch.nn.Module) -> None:
    kind = type(module)
    if kind is pytorch_utils.Conv1D:
        module.__class__ = Conv1D
    elif kind.__name__ in _BLOCKS and kind is _their_block(kind.__name__):
        parts = _BLOCKS[kind.__name__][1]._gs_parts
        _restore_activation(module, *parts[:2])
        # Another release may have given it a forward that does more.
        if getattr(getattr(kind.forward, "__code__", None), "co_names", None) == parts:
            module.__class__ = _our_block(kind.__name__)


def __getattr__(name: str) -> type:
    """Pickles look the blocks up here. They are made on demand, as each imports a whole model."""
    if name not in _BLOCKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _our_block(name)


def _their_block(name: str) -> Any:
    model = _BLOCKS[name][0]
    return getattr(importlib.import_module(f"transformers.models.{model}.modeling_{model}"), name)


@functools.cache
def _our_block(name: str) -> type:
    theirs = _their_block(name)
    return type(name, (_BLOCKS[name][1], theirs), {"__module__": __name__, "_gs_original": theirs})


def _restore_activation(block: torch.nn.Module, layer_name: str, function_name: str) -> None:
    """In an older pickle, the layer applies the GELU, and an Identity has taken its place."""
    if type(getattr(block, function_name)) is not torch.nn.Identity:
        return
    for layer in getattr(block, layer_name).modules():  # an adapter may have wrapped it
        if isinstance(layer, Layer) and layer._gs_activation:
            kind = next(kind for kind, name in _ACTIVATIONS.items() if name == layer._gs_activation)
            setattr(block, function_name, kind().train(block.training))
            layer._gs_activation = None


def _fused(block: Any, layer: Any, function: Any, x: Tensor) -> Tensor | None:
    if torch.compiler.is_compiling() or type(layer) not in (Linear, Conv1D) or layer._gs_activation:
        return None
    activation = _ACTIVATIONS.get(type(function))
    if activation == "gelu_erf" and getattr(function, "act", None) is not torch.nn.functional.gelu:
        return None
    if not activation or _is_watched(layer) or _is_watched(function):
        return None
    if not (has_own_forward(block._gs_original) and has_own_forward(type(function))):
        return None
    result: Tensor | None = layer._gs_infer(x, activation)
    return result


def _is_watched(module: torch.nn.Module) -> bool:
    """Whether calling it runs more than its class's forward. Backward hooks need gradients."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or module._compiled_call_impl
        or "forward" in module.__dict__
    )
