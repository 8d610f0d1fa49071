"""The plan cache's owner, and the options in force for a thread or task."""

import itertools
import operator
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any, NamedTuple, Self, TypeVar

from . import _runtime
from ._blocks import Pause, block
from ._cpu.families import runnable_families
from ._scopes import Scope, Settings
from ._threads import DEFAULT_THREADS

_Resource = TypeVar("_Resource")
GPU_PLANS = "gemmsmith.cuda.plans"  # the resource that holds them, an lru_cache


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class Context:
    """Owns a plan cache and long-lived resources. Many threads may use one at once.

    `with context:` makes it current for this thread or task.
    """

    __module__ = "gemmsmith"

    def __init__(self, *, cache_size: int = 1024) -> None:
        self._cache = _runtime.Cache(_whole_number("cache_size", cache_size, least=0))
        self._resources: dict[Hashable, Any] = {}
        self._scopes: dict[Settings, FrameType] = {}  # open ones, and the frames that opened them
        self._scopes_by_frame: dict[FrameType, list[Scope]] = {}
        self._forget_builders()
        _contexts.add(self)

    def cache_info(self) -> CacheInfo:
        """GPU plans count too. They have a limit of `maxsize` to themselves."""
        hits, misses, limit, size = self._cache.info()
        if plans := self._resources.get(GPU_PLANS):
            gpu = plans.cache_info()
            hits, misses, size = hits + gpu.hits, misses + gpu.misses, size + gpu.currsize
        return CacheInfo(hits, misses, limit, size)

    def cache_clear(self) -> None:
        """Drops every plan and zeroes the counts. Resources stay."""
        self._cache.clear()
        if plans := self._resources.get(GPU_PLANS):
            plans.cache_clear()

    def resource(self, key: Hashable, factory: Callable[[], _Resource]) -> _Resource:
        """The result of `factory()`, which is called once for each key."""
        if key not in self._resources:
            # One lock for all keys, so factories that ask for resources cannot deadlock.
            with self._building:
                if key not in self._resources:
                    self._build(key, factory)
        resource: _Resource = self._resources[key]
        return resource

    def _build(self, key: Hashable, factory: Callable[[], object]) -> None:
        if key in self._unfinished:
            raise ValueError(f"the factory of resource {key!r} asks for that same resource")
        self._unfinished.add(key)
        try:
            self._resources[key] = factory()
        finally:
            self._unfinished.discard(key)

    def _forget_builders(self) -> None:
        self._building = threading.RLock()
        self._unfinished: set[Hashable] = set()

    def __enter__(self) -> Self:
        scope, frame = Scope.open(current_settings(), context=self), sys._getframe(1)
        self._scopes[scope] = frame
        self._scopes_by_frame.setdefault(frame, []).append(scope)
        return self

    def __exit__(self, *_: object) -> None:
        # Generators end their blocks in any order and on any thread, so the frame tells which.
        frame = sys._getframe(1)
        if frame not in self._scopes_by_frame:  # as under ExitStack: take the innermost
            candidates = itertools.chain(current_settings().outwards(), self._scopes)
            frame = next(self._scopes[x] for x in candidates if x in self._scopes)
        scope = self._scopes_by_frame[frame].pop()
        if not self._scopes_by_frame[frame]:
            del self._scopes_by_frame[frame]
        del self._scopes[scope]
        scope.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Context belongs to one process and cannot be pickled")


def current_settings() -> Settings:
    settings: Settings = _runtime.settings.get(DEFAULT_SETTINGS)
    return settings


def current_context() -> Context:
    """The innermost context entered by this thread or task, or else the process-wide one."""
    return current_settings().context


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
        changes["threads"] = min(_whole_number("threads", threads, least=1), _runtime.MAX_THREADS)
    if kernel is not None:
        changes["kernel"] = _kernel_index(kernel)
    if tf32 is not None:
        changes["tf32"] = bool(tf32)
    scope = Scope.open(current_settings(), **changes)
    try:
        yield scope.paused
    finally:
        scope.close()


def _whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), 2**62)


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


def _after_fork() -> None:
    for context in _contexts:
        context._forget_builders()


_contexts: weakref.WeakSet[Context] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
DEFAULT_SETTINGS = Settings(Context(), DEFAULT_THREADS, _default_kernel(), False)
