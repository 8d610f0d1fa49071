"""Writing a file that must never be seen half written."""

import contextlib
import errno
import io
import os
import stat

from .. import _runtime

Path = str | os.PathLike[str]  # importing pathlib would take half as long as all of gemmsmith


def read_if_possible(path: Path) -> bytes:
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

    if os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_whole(path: Path, content: bytes) -> None:
    """On any failure, what was at `path` stays."""
    mode = os.stat(path).st_mode if os.path.exists(path) else 0
    if stat.S_ISCHR(mode) or stat.S_ISFIFO(mode):  # such as /dev/stdout, which must not be replaced
        with open(path, "wb") as file:
            file.write(content)
        return
    try:
        replace_file(os.path.realpath(path), content)  # a symbolic link stays one
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def replace_file(path: str, content: bytes, *, mode: int = 0o666, syncs: bool = True) -> None:
    """Readers see the old file or the new. Without `syncs`, a power cut may leave neither."""
    name = f".gemmsmith-{os.urandom(8).hex()}{os.path.splitext(path)[1]}"
    draft = os.path.join(os.path.dirname(path), name)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(draft)
