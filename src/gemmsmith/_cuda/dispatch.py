"""From arguments to launches. A cached call reads addresses, finds its program and launches it."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
import numpy as np

from .. import _runtime, _tensors
from .._call import OUT, PACKED, SLOT_NAMES, Activation, Arguments, Call, Function, Scale
from .._context import Context, current_settings
from .._conversion import as_dtype, device_of, is_tensor, is_weak_scalar, weak_scalar
from .._foreign import given_operands
from . import driver
from .libraries import CUPY, PYTORCH, Form, Library
from .planner import Program
from .program import FULL_ALIGNMENT, Request

PLANS = "gemmsmith.cuda.plans"  # the context's resource that holds them
_FIXED_VALUES = {Scale.ZERO: 0, Scale.ONE: 1, Scale.MINUS_ONE: -1}
_NO_OPTIONS = Scale.ONE, Scale.ONE, False, Activation.NONE, None
_ANY_ARRAY = np.zeros(())


class Key(NamedTuple):
    """Everything that a program depends on: no address, no scalar's value and no stream."""

    function: int
    forms: tuple[Form | None, ...]
    alignments: tuple[int, ...]
    aliases: int
    options: tuple[Any, ...]  # the fields of a Call from `alpha` to `dtype`
    library: Library
    device: int
    tf32: bool


class Reading(NamedTuple):
    key: Key
    addresses: list[int]
    alpha: complex
    beta: complex
    owners: list[Any]  # the arrays behind the addresses, some of them made for this call


def run(arguments: Arguments) -> Any:
    settings = current_settings()
    return run_with(plans_of(settings.context), read(arguments, settings.tf32), arguments.out)


def plans_of(context: Context) -> Any:
    """`program_for`, behind the context's cache."""
    return context.resource(
        PLANS, lambda: functools.lru_cache(context.cache_info().maxsize)(program_for)
    )


def program_for(key: Key, algorithm: str | None = None) -> Program:
    request = Request(driver.device(key.device), key.alignments, key.tf32)
    return Program(call_of(key), request, algorithm)


def call_of(key: Key) -> Call:
    function = Function(key.function)
    arrays = tuple(form and key.library.describe(form) for form in key.forms)
    if key.library is PYTORCH and key.options[-1] is None:
        dtypes = [(slot, form[0]) for slot, form in enumerate(key.forms[:OUT]) if form]
        _tensors.require_one_dtype(function, dtypes)
    return Call._make((function, arrays, *key.options, key.aliases, 1, 0))


def run_with(find: Callable[[Key], Program], reading: Reading, out: Any) -> Any:
    key, addresses, alpha, beta, owners = reading
    library = key.library
    with driver.Current(key.device):
        program = find(key)
        for slot, low, high in program.hazards:
            if low < addresses[slot] - addresses[OUT] < high:
                draft = program.apart
                break
        else:
            draft = program.direct
        # All memory is taken before the first launch, so running out of it writes nothing.
        if out is None:
            out, addresses[OUT] = library.empty(owners[0], program.result)
        stream = library.stream(key.device)
        addresses.append(0)
        if draft.scratch_bytes:
            scratch, start = library.scratch(owners[0], draft.scratch_bytes, stream)
            owners.append(scratch)
            addresses += [start + offset for offset in draft.offsets]
        for step in draft.steps:
            step(addresses, alpha, beta, stream)
    return out


def read(arguments: Arguments, tf32: bool) -> Reading:
    forms: list[Form | None] = [None] * len(SLOT_NAMES)
    addresses, alignments = [0] * len(SLOT_NAMES), [FULL_ALIGNMENT] * len(SLOT_NAMES)
    owners = []
    library, device = None, -1
    for slot, x in given_operands(arguments).items():
        flags = 0
        if slot != OUT and isinstance(x, _runtime.Wrapper):
            x, flags = x._array, x._flags
        own = (
            CUPY if isinstance(x, cupy.ndarray) else PYTORCH if is_tensor(x) and x.is_cuda else None
        )
        if own is None or (library and own is not library):
            return read(_with_scalars_on_device(arguments), tf32)
        forms[slot], address, place, owner = own.read(x, flags)
        if library and place != device:
            return read(_with_scalars_on_device(arguments), tf32)
        library, device, addresses[slot] = own, place, address
        owners.append(owner)
        if address % FULL_ALIGNMENT:
            alignments[slot] = address & -address
    assert library
    aliases = 0
    if out := addresses[OUT]:
        aliases = sum(1 << slot for slot in range(OUT) if addresses[slot] == out)
    options, alpha, beta = _read_options(arguments)
    key = Key(
        arguments.function, tuple(forms), tuple(alignments), aliases, options, library, device, tf32
    )
    return Reading(key, addresses, alpha, beta, owners)


def _read_options(arguments: Arguments) -> tuple[tuple[Any, ...], complex, complex]:
    alpha, beta, activation, dtype = arguments[-4:]
    if type(alpha) is type(beta) is int and alpha == beta == 1 and activation is dtype is None:
        return _NO_OPTIONS, 1, -1 if arguments.function == Function.SUBTRACT else 1
    # The C entry sorts the scalars into kinds, so that both devices do it alike.
    bare = Arguments(Function.GEAM, _ANY_ARRAY, alpha=alpha, beta=beta, activation=activation)
    kinds = _kinds(_runtime.describe(bare)[0][2:5])
    return (*kinds, as_dtype(dtype)), _value(alpha, kinds[0]), _value(beta, kinds[1])


@functools.cache
def _kinds(codes: tuple[int, ...]) -> tuple[Any, ...]:
    return Call.from_runtime((Function.GEAM, (), *codes, None, 0, 1, 0))[2:6]


def _value(scalar: Any, kind: Scale) -> complex:
    if kind in _FIXED_VALUES:
        return _FIXED_VALUES[kind]
    if type(scalar) is float:
        return scalar
    try:
        return operator.index(scalar)  # keeps all 64 bits
    except TypeError:
        return complex(scalar)


def _with_scalars_on_device(arguments: Arguments) -> Arguments:
    """Numbers become arrays on the GPU. Raises TypeError for anything else that is not there."""
    function, given = Function(arguments.function), given_operands(arguments)
    if any(isinstance(x, _runtime.Wrapper) and x._flags & PACKED for x in given.values()):
        raise TypeError(f"{function}: a Packed operand is for the CPU; on a GPU, pass the array")
    if isinstance(arguments.out, _runtime.Wrapper):
        raise TypeError("a View is an input; it cannot be `out`")
    numbers = {
        slot: x
        for slot, x in given.items()
        if slot != OUT and (is_weak_scalar(x) or isinstance(x, np.number | np.bool))
    }
    arrays = {
        slot: x._array if isinstance(x, _runtime.Wrapper) else x
        for slot, x in given.items()
        if slot not in numbers
    }
    if any(x is None for x in arrays.values()):
        raise TypeError("None is not an array")
    first, like = next((slot, x) for slot, x in arrays.items() if device_of(x).startswith("cuda"))
    library = PYTORCH if is_tensor(like) else CUPY
    for slot, x in arrays.items():
        if device_of(x) != device_of(like):
            raise TypeError(
                f"{function}: {SLOT_NAMES[first]} is on {device_of(like)} but "
                f"{SLOT_NAMES[slot]} is on {device_of(x)}; move them to one device"
            )
        if is_tensor(x) != is_tensor(like):
            raise TypeError(
                f"{function}: {SLOT_NAMES[first]} is a {library.name} but {SLOT_NAMES[slot]} is "
                "not; convert one with cupy.from_dlpack(x) or torch.from_dlpack(x)"
            )

    readings = {slot: library.read(x, 0) for slot, x in arrays.items()}
    dtypes = [library.describe(x[0]).dtype for slot, x in readings.items() if slot != OUT]
    with driver.Current(readings[first][2]):
        for slot, x in numbers.items():
            value = weak_scalar(x, dtypes) if is_weak_scalar(x) else np.asarray(x)
            given[slot] = library.scalar(like, value)
    return arguments._replace(**{SLOT_NAMES[slot]: x for slot, x in given.items()})
