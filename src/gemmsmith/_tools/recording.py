"""Counts and times the calls that pass through `accelerate`."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from .. import _runtime
from .._accelerate.policy import reason_to_leave
from .._api.cpu_programs import candidates_for
from .._core.call import Array, Call, Heat
from .._core.lowering import lower
from .._core.operands import OUT, C
from .shapes import Shape

# A call; or only a list of its operands, which may not even have been read.
_Described = tuple[Any, ...] | list[tuple[Any, ...]] | None
_ALGORITHMS = {"linalg": "in_lanes", "tall": "tall", "narrow": "narrow"}  # by the hook
_SIGNS = {"matmul": "@", "add": "+", "subtract": "-"}


class Site(NamedTuple):
    """Where a program called NumPy."""

    entry: str  # the function that it called
    file: str
    line: int
    hook: str


class Tally(NamedTuple):
    """Every call of one shape and layout, from one line, that ran in one way."""

    site: Site
    inputs: tuple[Array, ...]
    call: Call | None
    reason: str | None  # why it was left to NumPy
    calls: int
    seconds: float

    @property
    def was_ours(self) -> bool:
        return self.reason is None

    @property
    def sign(self) -> str:
        return _SIGNS[self.call.kind] if self.call else "by"

    @property
    def layout(self) -> str:
        """As in a Shape, but with S for an operand whose rows and columns both have gaps."""
        return "".join(_order(x) if _is_dense(x) else "S" for x in self.inputs)

    @property
    def algorithm(self) -> str:
        """The one that the shape began with."""
        if not (self.call and self.was_ours):
            ours = _ALGORITHMS.get(self.site.hook, "contraction")
            return ours if self.was_ours else "numpy"
        return next(candidates_for(self.call, Heat.NEW)).name

    @property
    def shape(self) -> Shape | None:
        """The nearest that a file of shapes can say. None for all but products with elements."""
        if self.sign != "@" or any(0 in x.shape for x in self.inputs):
            return None
        assert self.call
        a, b = self.inputs
        problem, out = lower(self.call), self.call.arrays[OUT]
        result = "T" if out and _order(out) == "T" else ""
        if problem.is_symmetric and problem.dtype.kind != "c" and len(b.shape) > 1:
            return Shape("gram", b.shape, (), problem.dtype.name, _order(b) + result)
        return Shape("matmul", a.shape, b.shape, problem.dtype.name, _order(a) + _order(b) + result)


class Recording:
    def __init__(self) -> None:
        self._totals: dict[tuple[Site, bool, tuple[Any, ...], str | None], list[float]] = {}

    def __call__(
        self, hook: str, described: _Described, seconds: float, reason: str | None
    ) -> None:
        site = _site(hook, sys._getframe().f_back)
        key = site, isinstance(described, tuple), tuple(described or ()), reason
        total = self._totals.setdefault(key, [0, 0])
        total[0] += 1
        total[1] += seconds

    def tallies(self) -> list[Tally]:
        """Most time first."""
        merged: dict[Tally, Tally] = {}
        for key, (calls, seconds) in self._totals.copy().items():
            empty = _empty_tally(*key)
            sofar = merged.get(empty, empty)
            merged[empty] = sofar._replace(
                calls=sofar.calls + int(calls), seconds=sofar.seconds + seconds
            )
        return sorted(merged.values(), key=lambda tally: -tally.seconds)


def _empty_tally(site: Site, is_call: bool, parts: tuple[Any, ...], reason: str | None) -> Tally:
    if not is_call:
        return Tally(site, tuple(Array.of(*x) for x in parts), None, reason, 0, 0)
    call = Call.from_runtime(parts)
    if reason == "":
        reason = reason_to_leave(call) or _other_reason(call)
    inputs = tuple(x for x in call.arrays[:C] if x)
    upper = call.upper_bound and call.upper_bound._replace(threads=1)
    return Tally(site, inputs, call._replace(threads=1, upper_bound=upper), reason, 0, 0)


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    recorder = Recording()
    before = _runtime.swap_recorder(recorder)
    try:
        yield recorder
    finally:
        _runtime.swap_recorder(before)


def _site(hook: str, frame: FrameType | None) -> Site:
    """A product inside `np.cov` belongs to `cov`, and to the line that called that."""
    entry = hook
    while frame and (package := _package_of(frame)) in ("numpy", "gemmsmith"):
        if package == "numpy":
            entry = frame.f_code.co_name
        frame = frame.f_back
    file, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
    return Site(entry, file, line, hook)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _other_reason(call: Call) -> str:
    """For a call that the policy would take."""
    if call.kind == "matmul":
        return "planning failed; the gemmsmith logger gives the cause at INFO"
    return "this sum had not yet run long enough to repay a plan"


def _order(array: Array) -> str:
    is_transposed = len(array.shape) > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1])
    return "T" if is_transposed else "N"


def _is_dense(array: Array) -> bool:
    steps = [x for size, x in zip(array.shape[-2:], array.strides[-2:], strict=True) if size > 1]
    return not steps or array.dtype.itemsize in steps
