"""Counts and times the products that pass through `accelerate`."""

from typing import Any, NamedTuple

from .._accelerate.planning import read_call
from .._api.cpu_programs import candidates_for
from .._core.call import Array, Call
from .._core.lowering import lower
from .._core.operands import OUT, A, B
from .shapes import Shape

_Described = tuple[Any, ...]  # a call, as the runtime describes it


class Tally(NamedTuple):
    """Every call of one shape and layout that ran in one way."""

    call: Call
    was_ours: bool
    calls: int
    seconds: float

    @property
    def inputs(self) -> tuple[Array, Array]:
        a, b = self.call.arrays[A], self.call.arrays[B]
        assert a and b
        return a, b

    @property
    def layout(self) -> str:
        """As in a Shape, but with S for an operand whose rows and columns both have gaps."""
        return "".join(_order(x) if _is_dense(x) else "S" for x in self.inputs)

    @property
    def algorithm(self) -> str:
        return candidates_for(self.call, False)[0].name if self.was_ours else "numpy"

    @property
    def shape(self) -> Shape:
        """The nearest that a file of shapes can say."""
        a, b = self.inputs
        problem, out = lower(self.call), self.call.arrays[OUT]
        result = "T" if out and _order(out) == "T" else ""
        if problem.is_symmetric and problem.dtype.kind != "c" and len(b.shape) > 1:
            return Shape("gram", b.shape, (), problem.dtype.name, _order(b) + result)
        return Shape("matmul", a.shape, b.shape, problem.dtype.name, _order(a) + _order(b) + result)


class Recording:
    """Give it to `_runtime.swap_recorder`."""

    def __init__(self) -> None:
        self._totals: dict[tuple[_Described, bool], list[float]] = {}

    def __call__(self, described: _Described, seconds: float, was_ours: bool) -> None:
        total = self._totals.setdefault((described, was_ours), [0, 0])
        total[0] += 1
        total[1] += seconds

    def products(self) -> list[Tally]:
        """Most time first."""
        merged: dict[tuple[Call, bool], Tally] = {}
        for (description, was_ours), (calls, seconds) in self._totals.copy().items():
            call = read_call(description)._replace(threads=1)
            sofar = merged.get((call, was_ours), Tally(call, was_ours, 0, 0))
            merged[call, was_ours] = sofar._replace(
                calls=sofar.calls + int(calls), seconds=sofar.seconds + seconds
            )
        return sorted(merged.values(), key=lambda product: -product.seconds)


def _order(array: Array) -> str:
    is_transposed = len(array.shape) > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1])
    return "T" if is_transposed else "N"


def _is_dense(array: Array) -> bool:
    steps = [x for size, x in zip(array.shape[-2:], array.strides[-2:], strict=True) if size > 1]
    return not steps or array.dtype.itemsize in steps
