"""Which build of the package this is. Any module may hold a constant that a kernel compiles in."""

import functools
import os
import sys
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


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamps() -> dict[str, tuple[int, ...]]:
    return {entry.path: _stamp(entry.stat()) for entry in _code_files(_ROOT)}


# Taken on import, because the package may be upgraded under a running program.
_STAMPS = _stamps()


def of_stamps() -> bytes:
    """Quick, but another installation of the same build has another."""
    return digest(repr(_STAMPS).encode())


def of_contents() -> bytes:
    parts = [VERSION.encode()]
    for path in sorted(_STAMPS):
        with open(path, "rb", buffering=0) as file:
            parts += os.fsencode(path.removeprefix(_ROOT)), file.read()
    return digest(b"\0".join(parts))


def is_unchanged() -> bool:
    """Whether every module of ours that has been imported is of the build that was stamped."""
    return _is_unchanged(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _is_unchanged(_modules: int) -> bool:
    return is_same_runtime() and _stamps() == _STAMPS


def is_same_runtime() -> bool:
    """After an upgrade, the modules on disk no longer fit the runtime in memory."""
    status = _runtime.attempt(OSError, os.stat, _runtime.__file__)
    return status is not None and _stamp(status) == _STAMPS[_runtime.__file__]
