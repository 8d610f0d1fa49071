"""Settings, and how the blocks that change them nest, even when generators end them out of turn."""

import contextlib
import contextvars
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from .. import _runtime
from .plan_store import PlanStore

if TYPE_CHECKING:
    from .call import Call, Planner

# A plan keeps a program for each kind of scalar, layout of `out` and thread count it has met.
_VARIANTS = 32


class Settings(_runtime.Settings):
    __slots__ = ("context", "is_normwise", "kernel", "tf32", "threads")
    context: PlanStore
    threads: int
    kernel: int
    is_normwise: bool
    tf32: bool

    def __new__(
        cls, context: PlanStore, threads: int, kernel: int, tf32: bool, is_normwise: bool
    ) -> Self:
        self = super().__new__(cls, context._cache, None, threads, kernel, is_normwise, tf32)
        self.context, self.threads, self.kernel = context, threads, kernel
        self.tf32, self.is_normwise = tf32, is_normwise
        return self

    def outwards(self) -> Iterator["Settings"]:
        """These settings, those of each block around them, and lastly the default."""
        settings = self
        while isinstance(settings, Scope):
            yield settings
            settings = settings.outer
        yield settings

    def changed(self, changes: dict[str, Any]) -> dict[str, Any]:
        names = ("context", "threads", "kernel", "tf32", "is_normwise")
        return {name: changes.get(name, getattr(self, name)) for name in names}

    def become(self, values: dict[str, Any]) -> None:
        """Takes what `changed` returns."""
        self.context, self.threads, self.kernel, self.tf32, self.is_normwise = values.values()
        self.assign(
            self.context._cache, None, self.threads, self.kernel, self.is_normwise, self.tf32
        )


class Scope(Settings):
    """The settings inside one block: those of the block around it, with some changes."""

    __slots__ = ("_changes", "_former_contexts", "_inner", "_token", "outer")
    _changes: dict[str, Any]
    _former_contexts: set[PlanStore]  # a running call may still be using their caches
    _inner: set["Scope"]
    _token: contextvars.Token[Any] | None  # None unless open
    outer: Settings

    @classmethod
    def inside(cls, outer: Settings, **changes: Any) -> "Scope":
        """Not yet in force. It may be closed even if a timeout has cut `open` short."""
        while isinstance(outer, Scope) and not outer._token and not outer._changes:
            outer = outer.outer
        self = cls(**outer.changed(changes))
        self._changes, self._former_contexts, self._inner = changes, set(), set()
        self._token = None
        self._link(outer)
        return self

    def open(self) -> None:
        self._token = _runtime.settings.set(self)

    def close(self) -> None:
        innermost, is_at_home = current_settings(), self._was_opened_here()
        self._token = None
        if not is_at_home or innermost is not self:
            # A generator has ended out of turn. Whoever still holds this scope loses its changes.
            self._changes = {}
            for inner in self._inner.copy():
                inner._move_into(self.outer)
            self._move_into(self.outer)
        if is_at_home:
            self._unlink()
        _runtime.settings.set(self.outer if innermost is self else innermost)

    def _was_opened_here(self) -> bool:
        """By this thread or task. Only a reset can tell, so set the variable again afterwards."""
        if not self._token:
            return True
        reset = map(_runtime.settings.reset, [self._token])  # which returns None, as a failure does
        return _runtime.attempt(ValueError, list, reset) is not None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Lifts this scope and those inside it, then puts them inside whatever is in force."""
        innermost = current_settings()
        _runtime.settings.set(self.outer)
        try:
            yield
        finally:
            if self not in current_settings().outwards():
                self._move_into(current_settings())
            self._token = _runtime.settings.set(innermost)

    def _move_into(self, outer: Settings) -> None:
        self._unlink()
        self._link(outer)
        self._former_contexts.add(self.context)
        self.become(outer.changed(self._changes))
        for inner in self._inner.copy():
            inner._move_into(self)

    def _link(self, outer: Settings) -> None:
        self.outer = outer
        if isinstance(outer, Scope):
            outer._inner.add(self)

    def _unlink(self) -> None:
        if isinstance(self.outer, Scope):
            self.outer._inner.discard(self)


def current_settings() -> Settings:
    settings: Settings = _runtime.current_settings()
    return settings


def own_settings(
    planner: "Planner", call: "Call | None" = None, tf32: bool = False
) -> _runtime.Settings:
    """For a plan, which keeps the call's options. Only the threads are those in force."""
    kernel, is_normwise = (call.kernel, call.is_normwise) if call else (0, False)
    return _runtime.Settings(_runtime.Cache(_VARIANTS), planner, 1, kernel, is_normwise, tf32)


def whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), 2**62)
