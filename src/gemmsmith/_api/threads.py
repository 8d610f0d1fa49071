"""How many threads to use by default, and threadpoolctl's view of the pool."""

import os
import re
import sys
import warnings
from typing import Any

from .. import _runtime
from .._core.import_watch import ImportWatch
from .._core.imports import can_import, late_import
from .._cpu.machine.hardware import usable_cores
from .._cpu.machine.openmp import cpus_before_binding
from .._version import VERSION


def default_threads() -> int:
    for name in ("GEMMSMITH_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").strip()
        # OpenMP lists one count for each level of nesting.
        if count := re.fullmatch(r"\+?0*([1-9][0-9]*)(\s*,.*)?", text):
            return min(int(count[1]), _runtime.MAX_THREADS)
        if text and name.startswith("GEMMSMITH"):
            warnings.warn(f"ignoring {name}={text!r}: not a positive integer", stacklevel=2)
    return min(usable_cores(), _runtime.MAX_THREADS)


def _survey() -> Any:
    return late_import("gemmsmith._cpu.machine.teams").survey() if can_import() else None


DEFAULT_THREADS = default_threads()
_runtime.set_worker_placer(cpus_before_binding)
if sys.platform == "linux" and os.environ.get("GEMMSMITH_BORROW_THREADS", "").strip() != "0":
    _runtime.set_team_surveyor(_survey)


class _Unlimited(int):
    """threadpoolctl restores a limit by setting the count it read; this one means "no limit"."""


class _Controller:
    """The methods of threadpoolctl's `LibController`, which is not imported for its sake."""

    user_api = "blas"
    internal_api = "gemmsmith"
    filename_prefixes = ("_runtime",)
    check_symbols = ("gemmsmith_thread_limit",)

    def get_num_threads(self) -> int:
        limit = _runtime.get_thread_limit()
        return _Unlimited(DEFAULT_THREADS) if limit == _runtime.MAX_THREADS else limit

    def set_num_threads(self, num_threads: int) -> None:
        is_limit = (
            not isinstance(num_threads, _Unlimited) and 0 < num_threads < _runtime.MAX_THREADS
        )
        _runtime.set_thread_limit(num_threads if is_limit else _runtime.MAX_THREADS)

    def get_version(self) -> str:
        return VERSION


def _register() -> None:
    threadpoolctl = __import__("threadpoolctl")  # waits, if another thread is in mid-import
    if hasattr(threadpoolctl, "LibController"):  # and is no namesake of the program's
        threadpoolctl.register(type("Controller", (_Controller, threadpoolctl.LibController), {}))
        _watch.switch(False)


_watch = ImportWatch("threadpoolctl", _register)
_watch.switch(True)
if sys.modules.get("threadpoolctl"):
    _register()
