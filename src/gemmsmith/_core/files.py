"""Writing a file that must never be seen half written."""

import errno
import io
import os
from pathlib import Path

from .. import _runtime


def read_if_possible(path: str | Path) -> bytes:
    """Empty for any OSError, except one that is raised into the thread, such as a timeout."""
    file = _runtime.attempt(OSError, io.FileIO, os.fspath(path))
    if file is None:
        return b""
    with file:
        return _runtime.attempt(OSError, file.readall) or b""


def names_in(folder: str) -> list[str]:
    """None at all if it cannot be listed, as `read_if_possible` has it."""
    return _runtime.attempt(OSError, os.listdir, folder) or []


def require_writable(path: Path) -> None:
    """Raises the OSError that `write_whole` would, for a folder that is missing or shut."""
    import tempfile

    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_whole(path: Path, content: bytes) -> None:
    """On any failure, what was at `path` stays."""
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which must not be replaced
        path.write_bytes(content)
        return
    try:
        replace_file(path.resolve(), content)  # a symbolic link stays one
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def replace_file(path: Path, content: bytes, *, mode: int = 0o666, syncs: bool = True) -> None:
    """Readers see the old file or the new. Without `syncs`, a power cut may leave neither."""
    draft = path.with_name(f".gemmsmith-{os.urandom(8).hex()}{path.suffix}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()
