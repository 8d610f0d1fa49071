"""Counts and times the calls that pass through `accelerate`."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from .. import _runtime
from .._accelerate.planning import Band, Description, as_own, band_strategy
from .._accelerate.policy import reason_to_leave
from .._api.cpu_programs import candidates_for
from .._core.call import Array, Call, Function
from .._core.lowering import lower
from .._core.operands import OUT, A, B
from .shapes import Shape

_Described = tuple[Description, Band | None] | None  # None: the operands could not be read
_SIGNS = {Function.MATMUL: "@", Function.ADD: "+", Function.SUBTRACT: "-"}


class Site(NamedTuple):
    """Where a program called NumPy."""

    entry: str  # the function that it called
    file: str
    line: int


class Tally(NamedTuple):
    """Every call of one shape and layout, from one line, that ran in one way."""

    site: Site
    call: Call | None
    band: Band | None
    reason: str | None  # why it was left to NumPy
    calls: int
    seconds: float

    @property
    def was_ours(self) -> bool:
        return self.reason is None

    @property
    def inputs(self) -> list[Array]:
        return [x for x in (self.call.arrays[A], self.call.arrays[B]) if x] if self.call else []

    @property
    def sign(self) -> str:
        return _SIGNS[self.call.function] if self.call else ""

    @property
    def layout(self) -> str:
        """As in a Shape, but with S for an operand whose rows and columns both have gaps."""
        return "".join(_order(x) if _is_dense(x) else "S" for x in self.inputs)

    @property
    def algorithm(self) -> str:
        """The one that the shape began with."""
        if not (self.call and self.was_ours):
            return "numpy"
        template = self.band and band_strategy(self.band)
        return (template or candidates_for(self.call, False)[0]).name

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
        self._totals: dict[tuple[Site, _Described, str | None], list[float]] = {}

    def __call__(self, way: str, described: _Described, seconds: float, reason: str | None) -> None:
        site = _site(way, sys._getframe().f_back)
        total = self._totals.setdefault((site, described, reason), [0, 0])
        total[0] += 1
        total[1] += seconds

    def tallies(self) -> list[Tally]:
        """Most time first."""
        merged: dict[tuple[Site, Call | None, str | None], Tally] = {}
        for (site, described, reason), (calls, seconds) in self._totals.copy().items():
            call, band = (
                (Call.from_runtime(described[0]), described[1]) if described else (None,) * 2
            )
            if call and reason == "":
                reason = reason_to_leave(call) or _other_reason(call)
            call = call and as_own(call)._replace(threads=1)
            sofar = merged.get((site, call, reason), Tally(site, call, band, reason, 0, 0))
            merged[site, call, reason] = sofar._replace(
                calls=sofar.calls + int(calls), seconds=sofar.seconds + seconds
            )
        return sorted(merged.values(), key=lambda tally: -tally.seconds)


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    recorder = Recording()
    before = _runtime.swap_recorder(recorder)
    try:
        yield recorder
    finally:
        _runtime.swap_recorder(before)


def _site(way: str, frame: FrameType | None) -> Site:
    """A product inside `np.cov` belongs to `cov`, and to the line that called that."""
    entry = way
    while frame and (package := _package_of(frame)) in ("numpy", "gemmsmith"):
        if package == "numpy":
            entry = frame.f_code.co_name
        frame = frame.f_back
    return Site(entry, frame.f_code.co_filename, frame.f_lineno) if frame else Site(entry, "", 0)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _other_reason(call: Call) -> str:
    """For a call that the policy would take."""
    if call.function is Function.MATMUL:
        return "planning failed; the gemmsmith logger gives the cause at INFO"
    return "this sum had not yet run long enough to repay a plan"


def _order(array: Array) -> str:
    is_transposed = len(array.shape) > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1])
    return "T" if is_transposed else "N"


def _is_dense(array: Array) -> bool:
    steps = [x for size, x in zip(array.shape[-2:], array.strides[-2:], strict=True) if size > 1]
    return not steps or array.dtype.itemsize in steps
