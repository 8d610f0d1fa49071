"""`gs.Context`, which owns a plan cache."""

import itertools
import sys
from types import FrameType
from typing import Any, Self, cast

from .._core.plan_store import PlanStore
from .._core.settings import Scope, Settings, current_settings, whole_number


class Context(PlanStore):
    """Owns a plan cache and long-lived resources. Many threads may use one at once.

    `with context:` makes it current for this thread or task.
    """

    __module__ = "gemmsmith"

    def __init__(self, *, cache_size: int = 1024) -> None:
        super().__init__(whole_number("cache_size", cache_size, least=0))
        self._scopes: dict[Settings, FrameType] = {}  # open ones, and the frames that opened them
        self._scopes_by_frame: dict[FrameType, list[Scope]] = {}

    def __enter__(self) -> Self:
        scope, frame = Scope.inside(current_settings(), context=self), sys._getframe(1)
        self._scopes[scope] = frame
        self._scopes_by_frame.setdefault(frame, []).append(scope)
        try:
            scope.open()
        except BaseException:  # a timeout, after which nobody would end the block
            self._close(frame)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # Generators end their blocks in any order and on any thread, so the frame tells which.
        frame = sys._getframe(1)
        if frame not in self._scopes_by_frame:  # as under ExitStack: take the innermost
            candidates = itertools.chain(current_settings().outwards(), self._scopes)
            frame = next(self._scopes[x] for x in candidates if x in self._scopes)
        self._close(frame)

    def _close(self, frame: FrameType) -> None:
        scope = self._scopes_by_frame[frame].pop()
        if not self._scopes_by_frame[frame]:
            del self._scopes_by_frame[frame]
        del self._scopes[scope]
        scope.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Context belongs to one process and cannot be pickled")


def current_context() -> Context:
    """The innermost context entered by this thread or task, or else the process-wide one."""
    return cast(Context, current_settings().context)
