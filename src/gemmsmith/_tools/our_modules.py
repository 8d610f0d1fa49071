"""Keeps the modules that gemmsmith has imported out of the way of a program that it runs.

The program may have a `statistics.py` or a `json.py`. It must get its own, and we must not.
"""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator, Set
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder

from .._core.imports import LATE_MODULES, late_import

# The program and we must see one copy of each, as we must of any package with compiled parts.
_SHARED = ("ctypes", "llvmlite", "threading", "threadpoolctl")


def import_ahead() -> None:
    """While every name still means what it should."""
    for name in LATE_MODULES:
        with contextlib.suppress(ImportError, OSError):  # planning fails later, and NumPy runs
            importlib.import_module(name)  # on this thread, which may be in mid-import
            late_import(name)


def imported_after(name: str) -> list[str]:
    """A module moves to the end of `sys.modules` once it has run, so after all that it needs."""
    names = list(sys.modules)
    return names[names.index(name) + 1 :] if name in names else names


def forget(names: list[str], *, also: Set[str] = frozenset()) -> None:
    """We keep our copies. The program imports each afresh, from wherever its path then leads.

    Packages that must be shared stay, unless they are named in `also`.
    """
    kept = {*_SHARED, *(_package(name) for name in list(sys.modules) if _is_compiled(name))} - also
    _remove([name for name in names if _package(name) not in kept])


def make_way_for(folder: str) -> None:
    """Forgets whatever this folder has a module for, unless Python itself began with it."""
    later = [name for name in imported_after("site") if name != "__main__"]
    hidden = {name for name in later if "." not in name and _is_hidden_by(folder, name)}
    _remove([name for name in later if _package(name) in hidden])


class Snapshot:
    """The modules and the path as they are now, for our own work once the program has ended."""

    def __init__(self) -> None:
        self._modules, self._path = dict(sys.modules), list(sys.path)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        theirs = Snapshot()
        self._install()
        try:
            yield
        finally:
            theirs._install()

    def _install(self) -> None:
        sys.path = self._path
        for name in sys.modules.keys() - self._modules.keys():
            del sys.modules[name]
        sys.modules.update(self._modules)


def _package(name: str) -> str:
    return name.partition(".")[0]


def _origin(name: str) -> str:
    """Read so as not to wake a module that loads lazily."""
    spec = inspect.getattr_static(sys.modules[name], "__spec__", None)
    return getattr(spec, "origin", None) or "built-in"


def _is_compiled(name: str) -> bool:
    if "." not in name and _origin(name) == "built-in":
        return True
    return _origin(name).endswith(tuple(EXTENSION_SUFFIXES))


def _is_hidden_by(folder: str, name: str) -> bool:
    if _origin(name) in ("built-in", "frozen"):  # Python looks for these before any folder
        return False
    spec = PathFinder.find_spec(name, [folder])
    return spec is not None and spec.origin not in (None, _origin(name))


def _remove(names: list[str]) -> None:
    removed = {name: sys.modules.pop(name) for name in names}
    for name, module in removed.items():
        parent, _, child = name.rpartition(".")
        if parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
            delattr(sys.modules[parent], child)  # or `from parent import child` would find ours
