"""A plan cache, with the long-lived resources that go with it."""

import os
import sys
import weakref
from _thread import RLock
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from .. import _runtime

_Resource = TypeVar("_Resource")


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class PlanStore:
    """The part of a `gs.Context` that the back ends use."""

    def __init__(self, cache_size: int) -> None:
        self._cache = _runtime.Cache(cache_size)
        self._resources: dict[Hashable, Any] = {}
        self._forget_builders()
        _stores.add(self)

    def cache_info(self) -> CacheInfo:
        """Plans for the CPU and for GPUs count alike."""
        return CacheInfo(*self._cache.info())

    def cache_clear(self) -> None:
        """Drops every plan and zeroes the counts. Resources stay."""
        self._cache.clear()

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
        self._building = RLock()
        self._unfinished: set[Hashable] = set()


def clear_every_cache() -> None:
    for store in list(_stores):
        store.cache_clear()


def _after_fork() -> None:
    for store in _stores:
        store._forget_builders()


_stores: weakref.WeakSet[PlanStore] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
