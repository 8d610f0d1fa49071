"""Programs on disk, each under a digest of all that its plan depended on."""

import enum
import functools
import marshal
import sys
from typing import Any, NamedTuple

import numpy as np

from .._core import disk_cache, fingerprint, tuning_file
from .._core.imports import version_stamp
from .._core.stack import on_own_thread
from .._cpu.jit import loader
from .._cpu.jit.loader import Unlinked
from .._cpu.machine import hardware

DType = np.dtype[Any]

# A program whose shapes never repeat would otherwise spend its time on files.
_writes_left = 512
_PLAIN = (int, bool, float, str, bytes, type(None), type(...))


class Place(NamedTuple):
    """Where a call's program is kept, if it has one."""

    own: str
    of_template: str | None
    dtypes: list[DType]  # the call's. A dtype that NumPy lacks is stored as its index in this list


class _Unstorable(Exception):
    """It would not mean the same in another process."""


@on_own_thread
def place_of(
    description: tuple[Any, ...], heat: int, bucket: bytes | None, policy: str
) -> Place | None:
    if _writes_left <= 0 or not loader.has_room():
        return None
    dtypes: list[DType] = []
    try:
        call = _spelled(description, dtypes)
    except _Unstorable:
        return None
    common = _setting(), tuning_file.stamp(), policy, heat
    # A bucket's key has dtypes by number. NumPy numbers other libraries' dtypes in the order of
    # their import, so the names go in too.
    of_bucket = bucket, _spelled(tuple(dtypes), [])
    own, of_template = (disk_cache.name_for("call", repr((common, x))) for x in (call, of_bucket))
    return Place(own, of_template if bucket else None, dtypes)


@on_own_thread
def read(place: Place) -> Unlinked | None:
    """Also loads its kernels. None if the program or one of them is not on disk."""
    for name in filter(None, (place.of_template, place.own)):
        if content := disk_cache.PROGRAMS.read(name):
            program = _decoded(marshal.loads(content), place.dtypes)
            return program if all(map(loader.load, loader.kernels_of(program))) else None
    return None


@on_own_thread
def write(place: Place, program: Unlinked) -> None:
    global _writes_left
    name = (program["is_template"] and place.of_template) or place.own
    try:
        content = marshal.dumps(_encoded(program, place.dtypes))
    except _Unstorable:
        return
    # The planner has been imported since the name was made, perhaps from an upgrade.
    if fingerprint.of_stamps():
        _writes_left -= 1
        disk_cache.PROGRAMS.write(name, content)


@functools.cache
def _setting() -> str:
    cpu = hardware.cpu_name(), hardware.caches(), sorted(hardware.features())
    libraries = np.__version__, version_stamp("llvmlite"), version_stamp("opt_einsum")
    return repr((sys.platform, marshal.version, hardware.architecture(), cpu, libraries))


def _spelled(x: Any, dtypes: list[DType]) -> Any:
    """As plain values. Lists the dtypes that it meets."""
    if type(x) in _PLAIN:
        return x
    if isinstance(x, tuple):
        return [_spelled(item, dtypes) for item in x]
    if isinstance(x, enum.Enum):
        return (x.name,)
    if isinstance(x, np.integer | np.bool_):  # such as axes that the program has computed
        return type(x).__name__, x.item()
    if not isinstance(x, np.dtype) or x.metadata or x.names or x.subdtype:
        raise _Unstorable
    dtypes.append(x)
    return x.str, x.type.__module__, x.type.__name__  # `long` and `long long` differ in the last


def _encoded(program: Unlinked, dtypes: list[DType]) -> dict[str, Any]:
    if program["fallback"] not in (None, loader.decline):
        raise _Unstorable
    fields = {x: tuple(_encoded(y, dtypes) for y in program[x]) for x in loader.nested(program)}
    code, declines = _code(program["dtype"], dtypes), bool(program["fallback"])
    return program | fields | {"dtype": code, "fallback": declines}


def _code(dtype: DType, dtypes: list[DType]) -> str | int:
    if dtype.isbuiltin == 1:  # the one object that NumPy has for this character
        return dtype.char
    if (index := next((i for i, x in enumerate(dtypes) if x is dtype), None)) is None:
        raise _Unstorable
    return index


def _decoded(program: dict[str, Any], dtypes: list[DType]) -> Unlinked:
    code, declines = program["dtype"], program["fallback"]
    fields = {x: tuple(_decoded(y, dtypes) for y in program[x]) for x in loader.nested(program)}
    dtype = np.dtype(code) if isinstance(code, str) else dtypes[code]
    return program | fields | {"dtype": dtype, "fallback": loader.decline if declines else None}
