"""Writing a file that must never be seen half written."""

import errno
import os
from pathlib import Path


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
    target = path.resolve()  # a symbolic link stays one
    draft = target.parent / f".gemmsmith-{os.urandom(8).hex()}"
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if draft.exists():
            draft.unlink()
