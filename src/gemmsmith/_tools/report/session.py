"""The stretch of time that one report covers, and what gemmsmith itself has cost in it."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from ... import _runtime
from .recording import Recording, recording

_COMPILER = "gemmsmith._cpu.jit.compiler"


class _Meters(NamedTuple):
    """Each only grows. All but `kernels` are in seconds."""

    clock: float
    planning: float  # with compiling, and loading kernels
    compiling: float
    kernels: float
    children: float  # of CPU time, in those that have ended

    @classmethod
    def read(cls) -> "_Meters":
        # If nothing has imported the compiler, nothing was compiled.
        statistics = getattr(sys.modules.get(_COMPILER), "statistics", None)
        seconds, count = (statistics.compile_seconds, statistics.compiled) if statistics else (0, 0)
        children = os.times().children_user
        return cls(time.perf_counter(), _runtime.planning_seconds(), seconds, count, children)


class Session:
    """`earlier` is the time that had passed before, and `startup` our own part of that."""

    recording: Recording
    spent: _Meters
    has_ended = False

    def __init__(self, earlier: float = 0, startup: float = 0) -> None:
        self.earlier, self.startup = earlier, startup

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with recording() as self.recording:
            first = _Meters.read()
            try:
                yield
            finally:
                self.spent = _Meters._make(
                    x - y for x, y in zip(_Meters.read(), first, strict=True)
                )
                self.has_ended = True

    @property
    def whole(self) -> float:
        """As it would have been with no report."""
        return self.earlier + max(0, self.spent.clock - self.recording.own_seconds)
