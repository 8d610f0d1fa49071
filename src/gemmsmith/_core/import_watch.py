"""Learns when the program imports a library that we work with, but would rather not import."""

import sys
from collections.abc import Callable
from typing import Any


class ImportWatch:
    """An import hook that finds nothing of its own. It calls back once the module has run."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback = name, callback
        self._is_looking = False

    def switch(self, is_on: bool) -> None:
        if not sys.is_finalizing() and is_on != (self in sys.meta_path):
            # A new list, because another thread's import may be going through the old one.
            others = [x for x in sys.meta_path if x is not self]
            sys.meta_path = [self, *others] if is_on else others

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != self._name or self._is_looking:
            return None
        self._is_looking = True  # another hook may ask us in turn. Python holds its import lock
        try:
            finders = [x for x in sys.meta_path if hasattr(x, "find_spec")]
            spec: Any = next(filter(None, (x.find_spec(name, path, target) for x in finders)), None)
        finally:
            self._is_looking = False
        if spec and hasattr(spec.loader, "__dict__"):
            load = spec.loader.exec_module

            def load_and_call_back(module: Any) -> None:
                vars(spec.loader).pop("exec_module", None)
                load(module)
                if module.__name__ == name:  # a zip file's modules share one loader
                    self._callback()

            spec.loader.exec_module = load_and_call_back
        return spec
