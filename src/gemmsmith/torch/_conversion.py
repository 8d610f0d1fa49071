"""Swaps a model's linear layers for ones that run on gemmsmith's kernels."""

from collections.abc import Iterator
from typing import TypeVar

import torch

from ._layers import PACKERS, Layer, Linear

Model = TypeVar("Model", bound=torch.nn.Module)


def convert(model: Model, *, precision: str | None = None) -> Model:
    """Changes the model in place, and returns it. Its parameters and their names stay.

    `precision` is None, "bfloat16", "int8-weights" or "int8". It holds where no gradient is needed.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model must be a torch.nn.Module, not {type(model).__name__}")
    if precision not in list(PACKERS):
        known = ", ".join(map(repr, PACKERS))
        raise ValueError(f"convert: precision must be one of {known}, not {precision!r}")
    for module in _children_first(model):
        # A new class keeps hooks, ties and references. A subclass may compute something else.
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
        elif type(module).__module__.startswith("transformers."):
            from . import _hugging_face

            _hugging_face.adapt(module)
        if isinstance(module, Layer):
            module.precision, module._copy = precision, None
    _count_writes(model)
    return model


def _children_first(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for child in module.children():
        yield from _children_first(child)
    yield module


def _count_writes(model: torch.nn.Module) -> None:
    """Weights that were made under inference_mode have no version, so plain copies replace them."""
    weights = (x.weight for x in model.modules() if isinstance(x, Layer))
    with torch.inference_mode(False), torch.no_grad():
        copies = {
            x: torch.nn.Parameter(x.clone(), x.requires_grad) for x in weights if x.is_inference()
        }
    for module in model.modules():
        for name, x in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if x in copies:
                setattr(module, name, copies[x])
