"""Finds what a loaded library has, even if it does not export it."""

import contextlib
import ctypes
import functools
import mmap
import os

from ..._core.files import read_if_possible
from ..._core.stack import on_own_thread
from .elf import EXPORTS, IS_CODE, Elf


def addresses_in(library: ctypes.CDLL, path: str, names: tuple[str, ...]) -> list[int] | None:
    """None unless it has them all."""
    if all(hasattr(library, name) for name in names):
        return [_exported(library, name) for name in names]
    return _hidden(path, names)


def _exported(library: ctypes.CDLL, name: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


@functools.cache
@on_own_thread  # where an OSError cannot be a signal handler's TimeoutError
def _hidden(path: str, names: tuple[str, ...]) -> list[int] | None:
    """From the file's table for debuggers, unless that was stripped."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        # A file that has been replaced since it was loaded is listed as "(deleted)".
        if b" " + os.fsencode(path) + b"\n" not in read_if_possible("/proc/self/maps"):
            return None
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            elf, wanted = Elf(content), [name.encode() for name in names]
            found = [(x.name, x.value) for x in elf.symbols() if x.name in wanted and x.section]
            if sorted(name for name, _ in found) != sorted(wanted):  # each once, or none is sure
                return None
            code = [index for index, x in enumerate(elf.sections) if x.flags & IS_CODE]
            known = next(x for x in elf.symbols(EXPORTS) if x.section in code and x.name)
        start = _exported(ctypes.CDLL(path, os.RTLD_NOLOAD), known.name.decode()) - known.value
        return [start + dict(found)[name] for name in wanted]
    return None
