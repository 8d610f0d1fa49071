"""Applies the rule of `_meaning` to a call: run it by position, defer to NumPy, or refuse."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .. import _runtime
from .._core.call import LABELLED, Arguments, Function
from .._core.operands import OUT, SLOT_NAMES, WEIGHTS, A, B, C
from .._interop import tensors
from .._interop.conversion import as_dtype, as_numpy, is_tensor
from .._interop.meaning import (
    axes_of,
    disagreement,
    has_own_arithmetic,
    is_pandas,
    may_have_meaning,
    require_no_meaning,
    require_not_refused,
)
from .matmul_keywords import core_axes

_NUMPYS: dict[int, Any] = {
    Function.MATMUL: np.matmul,
    Function.ADD: np.add,
    Function.SUBTRACT: np.subtract,
}


def require_plain_scalars(arguments: Arguments) -> None:
    for scalar in (arguments.alpha, arguments.beta):
        if is_tensor(scalar):
            tensors.require_plain(scalar)
        elif type(scalar) not in (int, float):
            require_no_meaning(scalar)


def needs_the_rule(arguments: Arguments) -> bool:
    """A quick test that nearly all calls fail."""
    for x in arguments.operands:
        if x is not None:
            kind: type = type(x)
            if x._flags & LABELLED if isinstance(x, _runtime.Wrapper) else may_have_meaning(kind):
                return True
    return False


def require_agreement(arguments: Arguments) -> None:
    if difference := _disagreement(arguments):
        raise ValueError(
            f"{Function(arguments.function)}: {difference}; align them first, "
            "or pass np.asarray(x) to go by position"
        )


def deferred(arguments: Arguments) -> Any:
    """NumPy's result, or NotImplemented if the call may go by position."""
    if function := _NUMPYS.get(arguments.function):
        if any(map(has_own_arithmetic, arguments.operands)):
            return function(*_inputs(arguments), **_keywords(arguments))
        # A View or a Packed has only the labels of its source, which NumPy cannot align.
        is_wrapped = any(isinstance(x, _runtime.Wrapper) for x in arguments.operands)
        if not is_wrapped and _disagreement(arguments):
            return _aligned_values(function, arguments)
    require_agreement(arguments)
    return NotImplemented


def _inputs(arguments: Arguments) -> list[Any]:
    for x in arguments.operands:
        require_not_refused(x)
    inputs = arguments.a, arguments.b
    return [np.asarray(x) if isinstance(x, _runtime.Wrapper) else x for x in inputs]


def _keywords(arguments: Arguments) -> dict[str, Any]:
    names = ("out", "dtype", "axes", "order", "casting")
    return {name: x for name in names if (x := getattr(arguments, name)) is not None}


def _aligned_values(function: Any, arguments: Arguments) -> Any:
    """pandas stops aligning a product once it is given a keyword, so those are applied here."""
    if arguments.axes is not None:
        require_agreement(arguments)
    inputs = [x.astype(as_numpy(x).dtype) if is_pandas(x) else x for x in _inputs(arguments)]
    if arguments.dtype is not None:
        inputs = [x.astype(as_dtype(arguments.dtype)) for x in inputs]
    values = as_numpy(function(*inputs))
    if arguments.out is None:
        return np.array(values, order=arguments.order)[()]
    np.copyto(arguments.out, values, arguments.casting or "same_kind")
    return arguments.out


def _disagreement(arguments: Arguments) -> str | None:
    axes = {slot: found for slot, x in enumerate(arguments.operands[:OUT]) if (found := axes_of(x))}
    if len(axes) < 2:
        return None
    return disagreement(
        (SLOT_NAMES[slot], found, _subscripts(arguments, slot, len(found)))
        for slot, found in axes.items()
    )


def _subscripts(arguments: Arguments, slot: int, ndim: int) -> list[Hashable]:
    """As einsum would name an operand's axes. Those of a stack count from the right."""
    if arguments.function >= Function.GEAM:
        core = ""
    elif arguments.function == Function.GRAM:
        core = {A: "kn", C: "nn", WEIGHTS: "k"}[slot]
    elif slot in (A, B):
        core = "k" if ndim == 1 else "mk" if slot == A else "kn"
    else:
        core = "m" * (np.ndim(arguments.a) > 1) + "n" * (np.ndim(arguments.b) > 1)
    core = core[-ndim:]
    places = range(ndim - len(core), ndim)
    named = dict(zip(places if arguments.axes is None else core_axes(arguments, slot), core))  # noqa: B905
    stack = iter(range(len(core) - ndim, 0))
    return [named[axis] if axis in named else next(stack) for axis in range(ndim)]
