"""A digest of the whole package, since any module may hold a constant that a kernel compiles in."""

import hashlib
import os
from collections.abc import Iterator
from importlib.machinery import all_suffixes

from .. import _runtime
from .._version import VERSION

_SUFFIXES = (*all_suffixes(), ".cu")


def _code_files(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _code_files(entry.path)
        elif entry.name.endswith(_SUFFIXES) and entry.is_file():
            yield entry.path


def _digest(root: str) -> bytes:
    digest = hashlib.sha256(VERSION.encode())
    for path in _code_files(root):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(path.removeprefix(root)) + b"\0" + file.read() + b"\0")
    return digest.digest()


# Taken on import. Later, an upgrade under a running program would file its kernels as the new ones.
FINGERPRINT = _digest(os.path.dirname(_runtime.__file__))
