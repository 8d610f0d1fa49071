"""Counts and times the calls that pass through `accelerate`, and those of LAPACK that do not."""

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

from ... import _runtime
from .sites import Site, site_of
from .sketches import Sketch, sketch
from .watching import CONTRACTIONS, watching

_FACTORIZING_HOOKS = "linalg", "tall"
WATCHED = "watched"  # in place of a hook's name, for a call of LAPACK's that we left


class Record(NamedTuple):
    """What calls must share to be counted together. Making sense of it waits for the end."""

    site: Site
    hook: str
    call: tuple[Any, ...] | None = None  # as `Call.from_runtime` reads it
    made: Sketch | None = None  # the call that the hook got
    contraction: Sketch | None = None  # the program's, of which that may be a step
    reason: str | None = None  # why it was left; empty if that has yet to be worked out
    function: str = ""  # the name of a watched one, which may lie deeper than the site's entry
    error: str | None = None  # the type of what it raised


@dataclasses.dataclass
class Total:
    calls: int = 0  # of the program's; a contraction counts once for all its steps
    steps: int = 0
    seconds: float = 0


@dataclasses.dataclass
class _Span:
    """A watched call in progress."""

    contraction: Sketch | None
    reasons: set[str | None] = dataclasses.field(default_factory=set)  # of its steps so far
    was_taken: bool = False
    was_left: bool = False
    counted_elsewhere: float = 0  # seconds


class _ThreadState(threading.local):
    span: _Span | None = None


class Recording:
    def __init__(self) -> None:
        self.totals: dict[Record, Total] = {}
        self.own_seconds = 0.0  # what the recording has cost
        self.abandoned_seconds = 0.0  # in tall matrices that went to LAPACK after all
        self.overlapping_seconds = 0.0  # of our calls, beside another thread's
        self._last_end = 0.0
        self._thread = _ThreadState()

    def __call__(
        self, hook: str, described: Any, arguments: Any, seconds: float, reason: str | None
    ) -> None:
        """The runtime's recorder."""
        start, span = perf_counter(), self._thread.span
        is_factorization = hook in _FACTORIZING_HOOKS
        # A call that is left inside one of LAPACK's is part of that one's time.
        if reason is None or not (is_factorization or (span and not span.contraction)):
            if record := _record_of(hook, described, arguments, span, reason):
                self._add(record, seconds, is_new=not span or _is_new_step(span, reason))
                if reason is None:
                    self._note_taken(span, start, seconds, is_factorization)
        elif hook == "tall" and site_of(hook, sys._getframe()):  # LAPACK has yet to run it
            self.abandoned_seconds += seconds
            if span:
                span.counted_elsewhere += seconds
        elif span and hook == "linalg":
            span.was_left = True
        spent = perf_counter() - start
        self.own_seconds += spent
        if span:
            span.counted_elsewhere += spent

    def call_watched(
        self, entry: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Only the outermost counts. It catches nothing, since a timeout can be of any type."""
        entered = perf_counter()
        if self._thread.span or not (site := site_of(entry, sys._getframe())):
            return function(*args, **kwargs)
        made = sketch(function, args, kwargs)
        span, handled = _Span(made if entry in CONTRACTIONS else None), sys.exception()
        start, planning = perf_counter(), _runtime.planning_seconds()
        try:
            self._thread.span = span
            return function(*args, **kwargs)
        finally:
            self._thread.span = None
            end, error = perf_counter(), sys.exception()
            if not span.contraction and (span.was_left or not span.was_taken):
                planning = _runtime.planning_seconds() - planning
                name = None if error is handled else type(error).__name__
                record = Record(site, WATCHED, made=made, reason="", function=entry, error=name)
                self._add(record, max(0, end - start - planning - span.counted_elsewhere))
            del error, handled  # or this frame and the traceback would hold each other
            self.own_seconds += start - entered + perf_counter() - end

    def _add(self, record: Record, seconds: float, is_new: bool = True) -> None:
        total = self.totals.get(record) or self.totals.setdefault(record, Total())
        total.calls += is_new
        total.steps += 1
        total.seconds += seconds

    def _note_taken(
        self, span: _Span | None, end: float, seconds: float, is_factorization: bool
    ) -> None:
        self.overlapping_seconds += min(seconds, max(0, self._last_end - (end - seconds)))
        self._last_end = end
        if span:
            span.was_taken |= is_factorization
            span.counted_elsewhere += seconds


def _record_of(
    hook: str, described: Any, arguments: Any, span: _Span | None, reason: str | None
) -> Record | None:
    if hook == "tall":  # its first argument is our stand-in
        _, (stand_in, *values), names = arguments
        arguments = stand_in.theirs, values, names
    if not (site := site_of(_entry_of(hook, arguments), sys._getframe())):
        return None
    call = described if isinstance(described, tuple) else None
    made = arguments and sketch(*arguments)
    return Record(site, hook, call, made, span.contraction if span else None, reason)


def _entry_of(hook: str, arguments: Any) -> str:
    """For a call that no frame of NumPy's or SciPy's gives a name."""
    if not arguments or hook not in ("tall", "narrow"):
        return hook
    function, values, _ = arguments
    if hook == "tall":
        package = "scipy." * (not function.__module__.startswith("numpy"))
        return f"{package}linalg.{function.__name__}"
    name: str = function.__name__
    return f"{values[0].__name__}.{name}" if name == "reduce" else name


def _is_new_step(span: _Span, reason: str | None) -> bool:
    is_new = not span.contraction or reason not in span.reasons
    span.reasons.add(reason)
    return is_new


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    recorder = Recording()
    before = _runtime.swap_recorder(recorder)
    try:
        with watching(recorder.call_watched):
            yield recorder
    finally:
        _runtime.swap_recorder(before)
