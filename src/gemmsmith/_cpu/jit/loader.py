"""Maps kernels into this process by name, and links programs to them. It needs no LLVM."""

from typing import Any

from ... import _runtime
from ..._core.disk_cache import KERNELS

# The fields of a `_runtime.Program`, with a kernel's name in place of each address, and with
# further such programs as its `stages` and `other_results`.
Unlinked = dict[str, Any]

_MAX_KERNELS = 4096
_addresses: dict[str, int] = {}  # code is never unloaded, so it outlives every plan


def count() -> int:
    return len(_addresses)


def has_room() -> bool:
    """Past some thousands of kernels, shapes keep to general ones."""
    return count() < _MAX_KERNELS


def load(name: str) -> bool:
    """Whether the kernel is now in this process. It comes from the disk cache, if need be."""
    if name not in _addresses and (machine_code := KERNELS.read(name)):
        install(name, machine_code)
    return name in _addresses


def install(name: str, machine_code: bytes) -> None:
    _addresses.setdefault(name, _runtime.map_code(machine_code))


def address_of(name: str) -> int:
    return _addresses[name]


def decline(*_: object) -> None:
    """The fallback of a program that leaves the call to NumPy."""


def nested(program: Unlinked) -> list[str]:
    """Its fields that hold programs."""
    return [field for field in ("stages", "other_results") if field in program]


def kernels_of(program: Unlinked) -> set[str]:
    own = [*(name for name, _, _ in program["steps"]), *program["words"]]
    return {x for x in own if type(x) is str}.union(*map(kernels_of, program.get("stages", ())))


def link(program: Unlinked) -> _runtime.Program:
    """Its kernels must have been loaded."""
    linked: dict[str, Any] = {
        "steps": tuple([(address_of(name), *rest) for name, *rest in program["steps"]]),
        "words": tuple([address_of(x) if type(x) is str else x for x in program["words"]]),
    }
    for field in nested(program):
        linked[field] = tuple([link(x) for x in program[field]])
    return _runtime.Program(**program | linked)
