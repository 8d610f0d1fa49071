"""What `gemmsmith run` does for `--report` and `--save-shapes`. A plain run imports none of it."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ... import _runtime
from .. import our_modules
from ..report.session import Session
from .errors import CommandError


@contextlib.contextmanager
def recorded(reports: bool, shapes_file: str | None, startup: float) -> Iterator[None]:
    """`startup` is the time that gemmsmith has taken so far, without this module's import."""
    # No portable clock starts with the process. But so far, this thread has done little but run.
    earlier = max(startup, time.thread_time() - (_runtime.seconds_since_load() - startup))
    shapes_path = None if shapes_file is None else _writable_path(shapes_file)
    session, process, our_path = Session(earlier, startup), os.getpid(), list(sys.path)
    with session.measuring():
        yield
    if os.getpid() != process:  # a forked child
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed it
        sys.stdout.flush()
    with our_modules.only_from(our_path):
        if shapes_path:
            _save(shapes_path, session)
        if reports:
            from ..report.printing import print_report

            print_report(session, "program", stderr=True)
    if getattr(sys, "last_type", None) is KeyboardInterrupt:
        # Python is to end by the signal, but forgets so whenever it runs text, as our imports have.
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _writable_path(typed: str) -> Path:
    """Checked before the program has spent its time, and absolute in case it changes folder."""
    path = Path(typed).absolute()
    with contextlib.suppress(OSError):
        if path.is_char_device() or path.is_fifo():
            return path
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise CommandError(f"cannot save shapes to {typed}: it is a folder")
    if not os.path.isdir(folder):
        raise CommandError(f"cannot save shapes to {typed}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise CommandError(f"cannot save shapes to {typed}: {folder} is not writable")
    if os.path.isfile(path):
        # Guards `--save-shapes script.py argument`, typed by one who took it for a plain switch.
        from .. import shapes

        try:
            shapes.load(path)
        except (OSError, ValueError):
            raise CommandError(f"{typed} is not a file of shapes, so it is not replaced") from None
    return path


def _save(path: Path, session: Session) -> None:
    from .. import shapes
    from ..report.tallies import tallies_of

    found = dict.fromkeys(shape for x in tallies_of(session.recording) if (shape := x.shape))
    try:
        shapes.save(path, found)
    except OSError as error:
        message = f"gemmsmith run: error: cannot save these shapes: {error}"
        print(message, *found, sep="\n", file=sys.stderr)
