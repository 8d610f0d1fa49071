"""Switches `accelerate` on once a child has imported NumPy.

A child that never does pays nothing, and a worker can still limit its threads first. Until then
only built-in and frozen modules are imported here, since any other could hide the child's own.
"""

import _thread
import os
import sys
from _frozen_importlib_external import PathFinder  # type: ignore[import-not-found, unused-ignore]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Watcher:
    """An import hook. It also watches gemmsmith, which may be the one that imports NumPy."""

    def __init__(self) -> None:
        self._unfinished = 0
        self._block: Any = None
        self._first_path = list(sys.path)  # Python has yet to add the program's folder
        self._switching_thread: int | None = None
        self._sought: set[str] = set()  # by that thread

    def find_spec(self, name: str, path: "Any" = None, _: object = None) -> "ModuleSpec | None":
        if self._switching_thread == _thread.get_ident():
            self._sought.add(name)
            return None if path else self._without_program(name)
        if self._block or name not in ("numpy", "gemmsmith"):
            return None
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec and spec.loader:
            self._follow(spec.loader)
        return spec

    def _without_program(self, name: str) -> "ModuleSpec | None":
        spec: ModuleSpec | None = PathFinder.find_spec(name, self._first_path)
        return spec if spec and spec.origin and name != "gemmsmith" else None

    def _follow(self, loader: "Any") -> None:
        execute = loader.exec_module

        def execute_and_switch(module: "ModuleType") -> None:
            loader.exec_module = execute
            self._unfinished += 1
            try:
                execute(module)
                if self._unfinished == 1:
                    self._switch_on_unseen()
            finally:
                self._unfinished -= 1

        loader.exec_module = execute_and_switch

    def _switch_on_unseen(self) -> None:
        """Our imports pass over the program's modules, and then leave its names free."""
        own = self._programs_names()
        theirs = {x: sys.modules.pop(x) for x in list(sys.modules) if x.partition(".")[0] in own}
        self._switching_thread = _thread.get_ident()
        try:
            import gemmsmith
            from gemmsmith._tools import our_modules

            self._block = gemmsmith.accelerate()
            self._block.__enter__()
            if own:
                our_modules.import_ahead()
            our_modules.forget([x for x in list(sys.modules) if x in self._sought], also=own)
        except ImportError:  # the child is of another environment
            pass
        finally:
            self._switching_thread = None
            sys.modules.update(theirs)

    def _programs_names(self) -> set[str]:
        """Of the modules in its folders that hide others."""
        folders = [x or "." for x in sys.path if x not in self._first_path]
        readable = [x for x in folders if os.path.isdir(x) and os.access(x, os.R_OK)]
        entries = (entry.partition(".") for folder in readable for entry in os.listdir(folder))
        names = {name for name, _, ending in entries if ending in ("", "py")}
        return {
            name
            for name in names - {"numpy", "__main__"}
            if name.isidentifier()
            and (hidden := self._without_program(name))
            and (spec := PathFinder.find_spec(name))
            and spec.origin not in (None, hidden.origin)
            and getattr(sys.modules.get(name), "__file__", None) != hidden.origin
        }


def wait_for_numpy() -> None:
    sys.meta_path.insert(0, _Watcher())
