"""The options in force for a thread or task, and their defaults."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from .. import _runtime
from .._core.settings import Scope, Settings, current_settings, whole_number
from .._core.with_blocks import Pause, block
from .._cpu.machine.families import runnable_families
from .context import Context
from .threads import DEFAULT_THREADS


def num_threads() -> int:
    """The most threads that a call made here may use."""
    return min(current_settings().threads, _runtime.get_thread_limit())


def kernels() -> list[str]:
    """The kernel families that this CPU can run, best first."""
    return [family.name for family in runnable_families()]


@block
def options(
    *, threads: int | None = None, kernel: str | None = None, tf32: bool | None = None
) -> Iterator[Pause]:
    """Sets options for this thread or task, until the block ends. None inherits."""
    changes: dict[str, Any] = {}
    if threads is not None:
        changes["threads"] = min(whole_number("threads", threads, least=1), _runtime.MAX_THREADS)
    if kernel is not None:
        changes["kernel"] = _kernel_index(kernel)
    if tf32 is not None:
        changes["tf32"] = bool(tf32)
    scope = Scope.open(current_settings(), **changes)
    try:
        yield scope.paused
    finally:
        scope.close()


def _kernel_index(name: str) -> int:
    if name not in kernels():
        raise ValueError(f"this CPU cannot run kernel {name!r}; it runs {', '.join(kernels())}")
    return kernels().index(name)


def _default_kernel() -> int:
    name = os.environ.get("GEMMSMITH_KERNEL", "").strip().lower()
    try:
        return _kernel_index(name) if name else 0
    except ValueError as error:
        warnings.warn(f"ignoring GEMMSMITH_KERNEL: {error}", stacklevel=2)
        return 0


DEFAULT_SETTINGS = Settings(Context(), DEFAULT_THREADS, _default_kernel(), False)
