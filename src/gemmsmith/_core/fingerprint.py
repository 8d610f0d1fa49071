"""Which build of the package this is. Any module may hold a constant that a kernel compiles in."""

import functools
import os
import time
from _blake2 import blake2b  # hashlib would first load OpenSSL
from collections.abc import Iterator
from importlib.machinery import all_suffixes

from .. import _runtime
from .._version import VERSION

_ROOT = os.path.dirname(_runtime.__file__)
_SUFFIXES = (*all_suffixes(), ".cu")
DIGEST_BYTES = 32


def digest(content: bytes) -> bytes:
    return blake2b(content, digest_size=DIGEST_BYTES).digest()


def _code_files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(_SUFFIXES) and entry.is_file():
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _code_files(entry.path)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _runtime_stamp() -> tuple[int, int, int] | None:
    status = _runtime.attempt(OSError, os.stat, _runtime.__file__)
    return status and _stamp(status)


# The package may be edited or upgraded under a running program. Files' clocks lag by a tick.
_IMPORTED_AT, _RUNTIME_STAMP = time.time_ns() - 20_000_000, _runtime_stamp()


def is_same_runtime() -> bool:
    """After an upgrade, the modules on disk no longer fit the runtime in memory."""
    return _runtime_stamp() == _RUNTIME_STAMP


@functools.cache
def of_stamps() -> bytes | None:
    """Quick, but another installation of the same build has another. None if a file has changed
    since the import, so that this process may be a mixture of two builds."""
    if not is_same_runtime():
        return None
    stamps = {entry.path: _stamp(entry.stat()) for entry in _code_files(_ROOT)}
    now = time.time_ns()  # a file from the future was not changed just now
    has_changed = any(_IMPORTED_AT < x <= now for stamp in stamps.values() for x in stamp[1:])
    return None if has_changed else digest(repr(stamps).encode())


def of_contents() -> bytes:
    parts = [VERSION.encode()]
    for path in sorted(entry.path for entry in _code_files(_ROOT)):
        with open(path, "rb", buffering=0) as file:
            parts += os.fsencode(path.removeprefix(_ROOT)), file.read()
    return digest(b"\0".join(parts))
