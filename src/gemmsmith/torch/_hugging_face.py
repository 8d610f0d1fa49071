"""What `convert` knows of the package transformers. Only its models lead here."""

import torch
from transformers import activations, pytorch_utils

from ._layers import Layer

# Blocks that apply an activation straight to a layer's result, and use neither anywhere else.
_FEED_FORWARD = {
    "BertIntermediate": ("dense", "intermediate_act_fn"),
    "RobertaIntermediate": ("dense", "intermediate_act_fn"),
    "MPNetIntermediate": ("dense", "intermediate_act_fn"),
    "GPT2MLP": ("c_fc", "act"),
}
_ACTIVATIONS = {activations.GELUActivation: "gelu_erf", activations.NewGELUActivation: "gelu"}


class Conv1D(Layer, pytorch_utils.Conv1D):
    def by_outputs(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.t()


def adapt(module: torch.nn.Module) -> None:
    """Its children have been converted."""
    if type(module) is pytorch_utils.Conv1D:
        module.__class__ = Conv1D
    if names := _FEED_FORWARD.get(type(module).__name__):
        layer, function = (getattr(module, name) for name in names)
        if isinstance(layer, Layer) and type(function) in _ACTIVATIONS:
            _fuse(module, names[1], layer, function)


def _fuse(block: torch.nn.Module, name: str, layer: Layer, function: torch.nn.Module) -> None:
    """Unless a hook is there to see the values between the two."""
    if not (layer._forward_hooks or function._forward_hooks or function._forward_pre_hooks):
        layer.activation = _ACTIVATIONS[type(function)]
        setattr(block, name, torch.nn.Identity())
