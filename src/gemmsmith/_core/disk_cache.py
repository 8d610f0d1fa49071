"""Kernels and programs on disk. Whatever goes wrong here costs a compile and nothing else."""

import contextlib
import functools
import itertools
import os
import stat
import sys

from . import fingerprint
from .files import replace_file
from .folders import cache_folder
from .stack import on_own_thread

_WRITES_BETWEEN_TRIMS = 64
_NO_BUILD = os.urandom(fingerprint.DIGEST_BYTES)


class Shelf:
    """A bounded folder of the cache, for one kind of file."""

    def __init__(self, kind: str, max_bytes: int) -> None:
        self._kind, self.max_bytes = kind, max_bytes
        self._writes = itertools.count()

    def folder(self) -> str:
        return os.path.join(cache_folder(), f"{self._kind}s")

    @on_own_thread  # where an OSError cannot be a signal handler's TimeoutError
    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError):
            folder = self.folder()
            path = os.path.join(folder, f"{name}.{self._kind}")
            status = os.stat(path)
            is_plausible = stat.S_ISREG(status.st_mode) and status.st_size <= self.max_bytes
            if is_plausible and _is_private(status) and _is_private(os.stat(folder)):
                with open(path, "rb") as file:
                    checksum, content = file.read(fingerprint.DIGEST_BYTES), file.read()
                if checksum == _checksum(name, content):
                    return content
        return None

    @on_own_thread
    def write(self, name: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            folder = self.folder()
            # Whoever can write to the parent could swap the folder for another.
            for level in os.path.dirname(folder), folder:
                os.makedirs(level, mode=0o700, exist_ok=True)
            if not _is_private(os.stat(folder)):
                return
            path = os.path.join(folder, f"{name}.{self._kind}")
            replace_file(path, _checksum(name, content) + content, mode=0o600, syncs=False)
            if next(self._writes) % _WRITES_BETWEEN_TRIMS == 0:
                self.trim(self.max_bytes)

    def entries(self) -> list[tuple[str, os.stat_result]]:
        """Paths, newest first."""
        found, folder = [], self.folder()
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            with contextlib.suppress(FileNotFoundError):  # another process has just removed it
                status = os.lstat(path := os.path.join(folder, name))
                if name.endswith(f".{self._kind}") and not stat.S_ISDIR(status.st_mode):
                    found.append((path, status))
        return sorted(found, key=lambda entry: -entry[1].st_mtime)

    def trim(self, limit: int) -> int:
        """Removes the oldest files until the rest fit in `limit` bytes; returns how many went."""
        removed = 0
        for path, status in self.entries():
            limit -= max(status.st_size, 4096)  # even an empty file takes a block
            if limit < 0:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                removed += 1
        return removed


# Apart, so that a program with endless shapes cannot push out kernels, which cost far more to make.
KERNELS = Shelf("kernel", 64 << 20)
PROGRAMS = Shelf("program", 16 << 20)


def name_for(kind: str, recipe: str) -> str:
    """`recipe` is all that the file depends on, apart from gemmsmith itself."""
    build = _build(stamps) if (stamps := fingerprint.of_stamps()) else _NO_BUILD
    return f"{kind}_{fingerprint.digest(build + recipe.encode()).hex()[:40]}"


@functools.cache
@on_own_thread
def _build(stamps: bytes) -> bytes:
    """Reading the whole package would be felt at start-up, so its digest is cached too."""
    name = f"build_{stamps.hex()[:40]}"
    if not (build := PROGRAMS.read(name)):
        PROGRAMS.write(name, build := fingerprint.of_contents())
    return build


def _is_private(status: os.stat_result) -> bool:
    """Code that someone else could have written must never be run."""
    if sys.platform == "win32":  # which has no modes; the default folder is in the user's profile
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, content: bytes) -> bytes:
    return fingerprint.digest(name.encode() + content)
