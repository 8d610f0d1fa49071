"""Swaps a model's linear layers for ones that run on gemmsmith's kernels."""

import contextlib
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch

from . import _rounded, _writes
from ._layers import Layer, Linear, is_roundable

Model = TypeVar("Model", bound=torch.nn.Module)

_PRECISIONS = None, *_rounded.PACKERS
# Without its embedding table, a vocabulary is known by its size, and by how much it widens a row.
_MIN_VOCABULARY, _MIN_WIDENING = 8192, 16


def convert(model: Model, *, precision: str | None = None) -> Model:
    """Changes the model in place, and returns it. Its parameters and their names stay.

    `precision` is None, "bfloat16", "int8-weights" or "int8". It holds where no gradient is needed.

    Under "int8", a layer that scores a vocabulary gets "bfloat16". That is one that is tied to an
    `nn.Embedding`. It is also one whose outputs no other layer takes, if they are as many as the
    largest embedding has rows, or at least 8,192 and 16 times its inputs.

    At any precision but None, weights move into fresh storage if they are mapped privately from a
    file, or if they belong to a `transformers` model and PyTorch does not own their memory.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model must be a torch.nn.Module, not {type(model).__name__}")
    if precision not in _PRECISIONS:
        known = ", ".join(map(repr, _PRECISIONS))
        raise ValueError(f"convert: precision must be one of {known}, not {precision!r}")
    if precision and torch.__version__ < _writes.OLDEST_PYTORCH:
        raise RuntimeError(
            f"convert: {precision!r} needs PyTorch {_writes.OLDEST_PYTORCH} or later, to see writes"
        )
    for module in list(model.modules()):
        _change_class(module)
    layers = [x for x in model.modules() if isinstance(x, Layer)]
    heads = set(_heads(model, layers)) if precision == "int8" else set()
    for layer in layers:
        layer._gs_set_precision("bfloat16" if layer in heads else precision)
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoderLayer):
            _close_fast_path(module)
    with _rounded.lock, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        _prepare_weights(model, layers, is_rounded=precision is not None)
    return model


def _is_from_transformers(module: torch.nn.Module) -> bool:
    return type(module).__module__.startswith("transformers.")


def _change_class(module: torch.nn.Module) -> None:
    """A new class keeps hooks, ties and references. A subclass may compute something else."""
    old: Any = type(module)
    if old is torch.nn.Linear:
        module.__class__ = Linear
    elif _is_from_transformers(module):
        from . import _hugging_face

        _hugging_face.adapt(module)
    new: Any = type(module)
    if new is old:
        return
    # A wrapper, such as an offloading hook, has put the old forward aside to call it.
    for name, x in list(vars(module).items()):
        if isinstance(x, types.MethodType) and x.__self__ is module and x.__func__ is old.forward:
            setattr(module, name, types.MethodType(new.forward, module))


def _heads(model: torch.nn.Module, layers: list[Layer]) -> Iterator[Layer]:
    """The layers that score a vocabulary.

    A few huge features of a last hidden state set the scale of its row, so int8 loses the others.
    They magnify the weights' rounding too, which alone can cost GPT-2 over 10% in perplexity.
    """
    tables = [x for x in model.modules() if isinstance(x, torch.nn.Embedding)]
    tied = {id(x._parameters.get("weight")) for x in tables} - {id(None)}
    vocabulary = max((x.num_embeddings for x in tables), default=None)
    hidden_widths = {x._gs_widths()[0] for x in layers}
    for layer in layers:
        inputs, outputs = layer._gs_widths()
        is_wide = outputs == vocabulary or outputs >= max(_MIN_VOCABULARY, _MIN_WIDENING * inputs)
        if id(layer._parameters.get("weight")) in tied or (
            is_wide and outputs not in hidden_widths
        ):
            yield layer


def _close_fast_path(block: torch.nn.TransformerEncoderLayer) -> None:
    """Its fused operator reads the layers' weights itself, unless some module in it has a hook."""
    for layer in block.children():
        if isinstance(layer, Layer) and keep_called not in layer._forward_pre_hooks.values():
            layer.register_forward_pre_hook(keep_called)


def keep_called(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
    """A hook that only has to be there. Pickles name it."""


def _prepare_weights(model: torch.nn.Module, layers: list[Layer], *, is_rounded: bool) -> None:
    weights = [x for layer in layers if is_roundable(x := layer._parameters.get("weight"))]
    if not is_rounded:
        for weight in weights:
            _writes.unmark(weight)
        return
    # Loaders leave weights in memory that PyTorch cannot watch, but that nobody else writes.
    libraries = filter(_is_from_transformers, model.modules())
    loaded = {id(x) for module in libraries for x in module.parameters()}
    mappings = _private_file_mappings()

    def may_move(weight: torch.Tensor) -> bool:
        address = torch._C._data_address(weight)
        is_mapped = any(address in x for x in mappings)
        return not weight.untyped_storage().resizable() and (is_mapped or id(weight) in loaded)

    _writes.mark_all((x, may_move(x)) for x in weights)


def _private_file_mappings() -> list[range]:
    """Their addresses, where the system lists them."""
    found = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, permissions, _offset, _device, inode, *_ = line.split()
            if permissions.endswith(b"p") and int(inode):
                start, end = (int(x, 16) for x in addresses.split(b"-"))
                found.append(range(start, end))
    return found
