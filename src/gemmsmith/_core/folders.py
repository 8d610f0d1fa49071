"""The user's folders. Each raises OSError for a user who has no home, as in many containers."""

import errno
import os

from .imports import late_import
from .stack import on_own_thread


def cache_folder() -> str:
    if chosen := os.environ.get("GEMMSMITH_CACHE_DIR", "").strip():
        return _expanded(os.path.expanduser(chosen), "GEMMSMITH_CACHE_DIR")
    return _expanded(_platform_folder("user_cache_dir"), "GEMMSMITH_CACHE_DIR")


def data_folder() -> str:
    if chosen := os.environ.get("XDG_DATA_HOME", "").strip():
        return os.path.join(chosen, "gemmsmith")  # so that one variable moves it on every system
    return _expanded(_platform_folder("user_data_dir"), "XDG_DATA_HOME")


@on_own_thread
def _platform_folder(kind: str) -> str:
    try:
        return str(getattr(late_import("platformdirs"), kind)("gemmsmith", appauthor=False))
    except RuntimeError:
        return "~"  # as older versions leave it


def _expanded(folder: str, variable: str) -> str:
    if folder.startswith("~"):
        raise OSError(errno.ENOENT, f"there is no home folder; set HOME or {variable}")
    return folder
