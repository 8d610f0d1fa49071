"""From arguments to launches. A cached call reads addresses, finds its program and launches it."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.call import Activation, Arguments, Call, Function, Scale
from .._core.operands import OUT, SLOT_NAMES, B, Operands
from .._core.plan_store import GPU_PLANS, PlanStore
from .._core.settings import current_settings
from .._interop import tensors
from .._interop.conversion import as_dtype, library_of
from .._interop.operands import NEED_ONLY_A
from .._interop.views import View
from . import driver
from .draft import FULL_ALIGNMENT, Request
from .libraries import CUPY, PYTORCH, Form, Library
from .placing import on_one_gpu
from .planner import Program

_FIXED_VALUES = {Scale.ZERO: 0, Scale.ONE: 1, Scale.MINUS_ONE: -1}
_NO_OPTIONS = Scale.ONE, Scale.ONE, False, Activation.NONE, None
_ANY_SUM = Arguments(Function.GEAM, np.zeros(()))
_SLOTS, _SUBTRACT = len(SLOT_NAMES), int(Function.SUBTRACT)
_ALL_ALIGNED = (FULL_ALIGNMENT,) * _SLOTS
_LIBRARIES: dict[str | None, Library] = {"cupy": CUPY, "torch": PYTORCH}
_record = tuple.__new__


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


# The key, the addresses by slot, alpha, beta, and the arrays behind the addresses.
Reading = tuple[Key, list[int], complex, complex, list[Any]]


def run(arguments: Arguments) -> Any:
    settings = current_settings()
    return run_with(plans_of(settings.context), read(arguments, settings.tf32), arguments.out)


def plans_of(context: PlanStore) -> Any:
    """`program_for`, behind the context's cache."""
    return context.resource(
        GPU_PLANS, lambda: functools.lru_cache(context.cache_info().maxsize)(program_for)
    )


def program_for(key: Key, algorithm: str | None = None) -> Program:
    request = Request(driver.device(key.device), key.alignments, key.tf32)
    return Program(call_of(key), request, algorithm)


def call_of(key: Key) -> Call:
    function = Function(key.function)
    arrays = Operands.of(form and key.library.describe(form) for form in key.forms)
    if key.library is PYTORCH and key.options[-1] is None:
        dtypes = [(slot, form[0]) for slot, form in enumerate(key.forms[:OUT]) if form]
        tensors.require_one_dtype(function, dtypes)
    return Call(function, arrays, *key.options)._replace(aliases=key.aliases)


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
    """Every call passes through here, so it avoids even the cost of building records by name."""
    function, *operands, alpha, beta, activation, dtype, _, _, _ = arguments
    forms: list[Form | None] = [None] * _SLOTS
    addresses, owners = [0] * _SLOTS, []
    library, device, low_bits = None, -1, 0
    for slot, x in enumerate(operands):
        if x is None and (slot > B or (slot == B and function in NEED_ONLY_A)):
            continue
        flags = 0
        if isinstance(x, View) and slot != OUT:
            x, flags = x._array, x._flags
        own = _LIBRARIES.get(library_of(type(x)))
        found = own and own.read(x, flags)
        if not found or (library and (own is not library or found[2] != device)):
            return read(on_one_gpu(arguments), tf32)
        library, (forms[slot], addresses[slot], device, owner) = own, found
        owners.append(owner)
        low_bits |= addresses[slot]

    alignments, aliases = _ALL_ALIGNED, 0
    if low_bits % FULL_ALIGNMENT:
        alignments = tuple(math.gcd(address, FULL_ALIGNMENT) for address in addresses)
    if (out := addresses[OUT]) and addresses.index(out) != OUT:
        aliases = sum(1 << slot for slot in range(OUT) if addresses[slot] == out)
    if type(alpha) is type(beta) is int and alpha == beta == 1 and activation is dtype is None:
        options = _NO_OPTIONS
    else:
        options, alpha, beta = _read_options(alpha, beta, activation, dtype)
    key = function, tuple(forms), alignments, aliases, options, library, device, tf32
    return _record(Key, key), addresses, alpha, -1 if function == _SUBTRACT else beta, owners


def _read_options(
    alpha: Any, beta: Any, activation: Any, dtype: Any
) -> tuple[tuple[Any, ...], complex, complex]:
    # The C entry sorts the scalars into kinds, so that both devices do it alike.
    any_sum = _ANY_SUM._replace(alpha=alpha, beta=beta, activation=activation)
    call = Call.of(any_sum)
    dtype = None if dtype is None else as_dtype(dtype)
    options = call.alpha, call.beta, call.has_complex_scalar, call.activation, dtype
    return options, _value(alpha, call.alpha), _value(beta, call.beta)


def _value(scalar: Any, kind: Scale) -> complex:
    if kind in _FIXED_VALUES:
        return _FIXED_VALUES[kind]
    if type(scalar) is float:
        return scalar
    try:
        return operator.index(scalar)  # keeps all 64 bits
    except TypeError:
        return complex(scalar)
