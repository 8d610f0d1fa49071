"""The options in force for a thread or task, and their defaults."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .. import _runtime
from .._core.settings import Scope, Settings, current_settings, whole_number
from .._core.with_blocks import Pause, block
from .._cpu.machine.families import runnable_families
from .context import Context
from .threads import DEFAULT_THREADS

ACCURACIES = "elementwise", "normwise"
_Value = TypeVar("_Value")


def num_threads() -> int:
    """The most threads that a call made here may use."""
    return min(current_settings().threads, _runtime.get_thread_limit())


def kernels() -> list[str]:
    """The kernel families that this CPU can run, best first."""
    return [family.name for family in runnable_families()]


@block
def options(
    *,
    threads: int | None = None,
    kernel: str | None = None,
    tf32: bool | None = None,
    accuracy: str | None = None,
) -> Iterator[Pause]:
    """Sets options for this thread or task, until the block ends. None inherits.

    `threads` is the most that a call may use, and `kernel` one of `kernels()`. `tf32` lets a GPU
    multiply float32 in TF32. `accuracy` is "elementwise" or the faster "normwise".
    """
    changes: dict[str, Any] = {}
    if threads is not None:
        changes["threads"] = min(whole_number("threads", threads, least=1), _runtime.MAX_THREADS)
    if kernel is not None:
        changes["kernel"] = _kernel_index(kernel)
    if tf32 is not None:
        changes["tf32"] = bool(tf32)
    if accuracy is not None:
        changes["is_normwise"] = _is_normwise(accuracy)
    scope = Scope.inside(current_settings(), **changes)
    try:
        scope.open()
        yield scope.paused
    finally:
        scope.close()


def _kernel_index(name: str) -> int:
    if name not in kernels():
        raise ValueError(f"this CPU cannot run kernel {name!r}; it runs {', '.join(kernels())}")
    return kernels().index(name)


def _is_normwise(accuracy: str) -> bool:
    if accuracy not in ACCURACIES:
        raise ValueError(f"accuracy must be 'elementwise' or 'normwise', not {accuracy!r}")
    return accuracy == "normwise"


def _from_environment(variable: str, read: Callable[[str], _Value], default: _Value) -> _Value:
    text = os.environ.get(variable, "").strip().lower()
    try:
        return read(text) if text else default
    except ValueError as error:
        warnings.warn(f"ignoring {variable}: {error}", stacklevel=2)
        return default


def default_settings() -> Settings:
    kernel = _from_environment("GEMMSMITH_KERNEL", _kernel_index, 0)
    is_normwise = _from_environment("GEMMSMITH_ACCURACY", _is_normwise, False)
    return Settings(Context(), DEFAULT_THREADS, kernel, False, is_normwise)


def set_default_accuracy(accuracy: str) -> None:
    """For every thread of this process, and for the processes that it starts."""
    os.environ["GEMMSMITH_ACCURACY"] = accuracy
    DEFAULT_SETTINGS.become(DEFAULT_SETTINGS.changed({"is_normwise": _is_normwise(accuracy)}))


DEFAULT_SETTINGS = default_settings()
