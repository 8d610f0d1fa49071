"""Keeps the modules that gemmsmith has imported out of the way of a program that it runs.

The program may have a `statistics.py` or a `json.py`. It must get its own, and we must not.
"""

import _thread
import contextlib
import importlib
import inspect
import os
import sys
import zipimport
from collections.abc import Iterator, Set
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, PathFinder, SourceFileLoader
from typing import NoReturn

from .._core import imports, stack
from .._core.imports import LATE_MODULES, late_import

# The program and we must see one copy of each, as we must of any package with compiled parts.
_SHARED = ("ctypes", "llvmlite", "threading", "threadpoolctl")
_NEEDED = frozenset({*sys.stdlib_module_names, *stack.DEPENDENCIES})  # all that we may import later


def step_aside(folder: str | None) -> None:
    """Before the program starts, with this folder first on its path.

    Importing ahead takes longer than many programs do. So it waits for a folder that hides a
    module, which may also be one that the program adds later.
    """
    our_path = list(sys.path)
    if folder is not None and _hiding_names(folder):
        import_ahead()
    else:
        sys.path_hooks.insert(0, _FolderWatcher(our_path))
        imports.guard = _unseen
    forget(imported_after("numpy"))
    if folder is not None:
        make_way_for(folder)


class _FolderWatcher:
    """Python offers each new folder to its path hooks, just before it first searches there."""

    def __init__(self, our_path: list[str]) -> None:
        self._our_path, self._has_imported = our_path, False

    def __call__(self, folder: str) -> NoReturn:
        is_new = not self._has_imported and folder in sys.path and folder not in self._our_path
        if is_new and (names := _hiding_names(folder)):
            self._has_imported, known = True, set(sys.modules)
            with only_from(self._our_path):
                import_ahead()
            forget([x for x in list(sys.modules) if x not in known], also=names)
        raise ImportError  # so the next hook makes the finder


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """Around one of our late imports, while the program runs."""
    PathFinder.find_spec("_")  # shows any new folder to the watcher, before we could import from it
    known = set(sys.modules)
    yield
    if not _thread._count():  # another thread could have imported the same modules meanwhile
        forget([x for x in list(sys.modules) if x not in known])


def import_ahead() -> None:
    """While every name still means what it should."""
    for name in LATE_MODULES:
        with contextlib.suppress(ImportError, OSError):  # planning fails later, and NumPy runs
            importlib.import_module(name)  # on this thread, which may be in mid-import
            late_import(name)
    stack.has_imported_ahead = True


def imported_after(name: str) -> list[str]:
    """A module moves to the end of `sys.modules` once it has run, so after all that it needs."""
    names = list(sys.modules)
    return names[names.index(name) + 1 :] if name in names else names


def forget(names: list[str], *, also: Set[str] = frozenset()) -> None:
    """We keep our copies. The program imports each afresh, from wherever its path then leads.

    Packages that must be shared stay, unless they are named in `also`.
    """
    packages = {*map(_package, names)} - {"gemmsmith"}
    relatives = (
        [x for x in list(sys.modules) if x.partition(".")[0] in packages] if packages else []
    )
    kept = {"gemmsmith", *_SHARED, *(_package(x) for x in relatives if _is_compiled(x))} - also
    _remove([name for name in names if _package(name) not in kept])


def make_way_for(folder: str) -> None:
    """Forgets whatever this folder has a module for, unless Python itself began with it."""
    later = [name for name in imported_after("site") if name != "__main__"]
    hidden = {name for name in later if "." not in name and _is_hidden_by([folder], name)}
    _remove([name for name in later if _package(name) in hidden])


@contextlib.contextmanager
def only_from(path: list[str]) -> Iterator[None]:
    """For our own imports while the program's folders and modules are in place."""
    their_path, sys.path = sys.path, list(path)
    names = {x for x in _NEEDED if x in sys.modules and _is_hidden_by(path, x)}
    theirs = {x: sys.modules.pop(x) for x in list(sys.modules) if _package(x) in names}
    try:
        yield
    finally:
        sys.path = their_path
        _remove([x for x in list(sys.modules) if _package(x) in names])
        sys.modules.update(theirs)


def _hiding_names(folder: str) -> set[str]:
    """Of its modules that an import of ours could meet in place of the one that it means."""
    finder = FileFinder(folder or ".", (SourceFileLoader, [".py", ".pyc", *EXTENSION_SUFFIXES]))
    try:
        names = _NEEDED & {entry.partition(".")[0] for entry in os.listdir(folder or ".")}
    except OSError:
        return {*_NEEDED} if os.path.isfile(folder) and _is_archive(folder) else set()
    return {name for name in names if (spec := finder.find_spec(name)) and spec.origin}


def _is_archive(path: str) -> bool:
    with contextlib.suppress(zipimport.ZipImportError):
        return bool(zipimport.zipimporter(path))
    return False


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


def _is_hidden_by(path: list[str], name: str) -> bool:
    if _origin(name) in ("built-in", "frozen"):  # Python looks for these before any folder
        return False
    spec = PathFinder.find_spec(name, path)
    return spec is not None and spec.origin not in (None, _origin(name))


def _remove(names: list[str]) -> None:
    removed = {name: sys.modules.pop(name) for name in names}
    for name, module in removed.items():
        parent, _, child = name.rpartition(".")
        if parent in sys.modules and vars(sys.modules[parent]).get(child) is module:
            delattr(sys.modules[parent], child)  # or `from parent import child` would find ours
