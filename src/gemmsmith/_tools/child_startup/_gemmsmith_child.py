"""Switches `accelerate` on once a child has imported NumPy.

A child that never does pays nothing, and a worker can still limit its threads first.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """An import hook. It also watches gemmsmith, which may be the one that imports NumPy."""

    def __init__(self) -> None:
        self._searching: set[str] = set()
        self._unfinished = 0
        self._block: Any = None

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if self._block or name not in ("numpy", "gemmsmith") or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec and spec.loader:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_switch(module: ModuleType) -> None:
            loader.exec_module = execute
            self._unfinished += 1
            try:
                execute(module)
                if self._unfinished == 1:
                    self._switch_on()
            finally:
                self._unfinished -= 1

        loader.exec_module = execute_and_switch

    def _switch_on(self) -> None:
        try:
            gemmsmith = importlib.import_module("gemmsmith")
        except ImportError:  # the child is of another environment
            return
        self._block = gemmsmith.accelerate()
        self._block.__enter__()


def wait_for_numpy() -> None:
    sys.meta_path.insert(0, _Watcher())
