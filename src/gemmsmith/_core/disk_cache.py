"""Compiled kernels on disk. Whatever goes wrong here costs a compile and nothing else."""

import contextlib
import hashlib
import itertools
import os
import stat
import sys
from pathlib import Path

from .files import replace_file
from .fingerprint import FINGERPRINT
from .folders import cache_folder
from .stack import on_own_thread

MAX_BYTES = 64 << 20
_WRITES_BETWEEN_TRIMS = 64
_CHECKSUM_BYTES = 32
_writes = itertools.count()


def name_for(kind: str, recipe: str) -> str:
    """`recipe` is all that the code depends on, apart from gemmsmith itself."""
    return f"{kind}_{hashlib.sha256(FINGERPRINT + recipe.encode()).hexdigest()[:40]}"


def kernel_folder() -> Path:
    return cache_folder() / "kernels"


@on_own_thread  # where an OSError cannot be a signal handler's TimeoutError
def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        folder = kernel_folder()
        path = folder / f"{name}.kernel"
        status = path.stat()
        is_plausible = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES
        if is_plausible and _is_private(status) and _is_private(folder.stat()):
            content = path.read_bytes()
            checksum, machine_code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, machine_code):
                return machine_code
    return None


@on_own_thread
def write(name: str, machine_code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = kernel_folder()
        # Whoever can write to the parent could swap the folder for another.
        for level in folder.parent, folder:
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            return
        content = _checksum(name, machine_code) + machine_code
        replace_file(folder / f"{name}.kernel", content, mode=0o600, syncs=False)
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            trim(MAX_BYTES)


def entries() -> list[tuple[Path, os.stat_result]]:
    """Newest first."""
    found = []
    for path in kernel_folder().glob("*.kernel"):
        with contextlib.suppress(FileNotFoundError):  # another process has just removed it
            if not stat.S_ISDIR((status := path.lstat()).st_mode):
                found.append((path, status))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def trim(limit: int) -> int:
    """Removes the oldest kernels until the rest fit in `limit` bytes; returns how many went."""
    removed = 0
    for path, status in entries():
        limit -= max(status.st_size, 4096)  # even an empty file takes a block
        if limit < 0:
            path.unlink(missing_ok=True)
            removed += 1
    return removed


def _is_private(status: os.stat_result) -> bool:
    """Code that someone else could have written must never be run."""
    if sys.platform == "win32":  # which has no modes; the default folder is in the user's profile
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, machine_code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + machine_code).digest()
