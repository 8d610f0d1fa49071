"""Turns a recording into what the report and `--save-shapes` say of each call."""

from typing import Any, NamedTuple

from ..._api.cpu_programs import candidates_for
from ..._core.call import Array, Call, Heat
from ..._core.lowering import lower
from ..._core.operands import OUT, C
from ..shapes import Shape, spelled
from .reasons import reason_for
from .recording import WATCHED, Record, Recording
from .sites import Site
from .sketches import ArraySketch, Foreign, Sketch
from .watching import CONTRACTIONS

_ALGORITHMS = {"linalg": "in_lanes", "tall": "tall", "narrow": "narrow"}  # by the hook
_SIGNS = {"matmul": "@", "add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


class Tally(NamedTuple):
    """Every call of one shape and layout, from one line, that ran in one way."""

    site: Site
    hook: str
    call: Call | None
    made: Sketch | None  # the call that the hook got
    contraction: Sketch | None  # the program's, of which that may be a step
    reason: str | None  # why it was left
    calls: int = 0
    steps: int = 0
    seconds: float = 0

    @property
    def was_ours(self) -> bool:
        return self.reason is None

    @property
    def is_lapacks(self) -> bool:
        return self.hook == WATCHED

    @property
    def inputs(self) -> list[Array]:
        """As the program gave them."""
        if not (shown := self.contraction or self.made):
            return [x for x in self.call.arrays[:C] if x] if self.call else []
        arrays = shown.inputs[:2] if self._sign else shown.inputs  # a third is `out`
        return [Array.of(x.dtype, x.shape, x.strides) for x in arrays]

    @property
    def operands(self) -> str:
        """Such as "30x4 @ 4x5" or "'ij,j->i' 30x4, 4"."""
        sizes, shown = (
            [spelled(x.shape) or "()" for x in self.inputs],
            self.contraction or self.made,
        )
        if shown and self._is_contraction:
            return _contraction(shown, ", ".join(sizes) or "lists")
        if shown and len(sizes) < (count := 2 if self._sign else 1):  # not all are arrays
            sizes = [_kind_of(x) for x in shown.args[:count]]
        return (f" {self._sign} " if self._sign else ", ").join(sizes)

    @property
    def _is_contraction(self) -> bool:
        return bool(self.contraction) or self.hook in CONTRACTIONS

    @property
    def _sign(self) -> str | None:
        """For a call with two operands and an operator."""
        if self.hook == "narrow" and self.made:
            return _SIGNS.get(self.made.function.__name__)
        if self._is_contraction or self.hook in (WATCHED, *_ALGORITHMS):
            return None
        return _SIGNS.get(self.hook, "@")

    @property
    def layout(self) -> str:
        """As in a Shape, but with S for an operand whose rows and columns both have gaps."""
        return "".join(_order(x) if _is_dense(x) else "S" for x in self.inputs)

    @property
    def algorithm(self) -> str:
        """The one that the shape began with."""
        if not (self.call and self.was_ours):
            return _ALGORITHMS.get(self.hook, "contraction") if self.was_ours else "numpy"
        return next(candidates_for(self.call, Heat.NEW)).name

    @property
    def shape(self) -> Shape | None:
        """The nearest that a file of shapes can say. None for all but products with elements."""
        if not self.call or self.call.kind != "matmul":
            return None
        a, b = (x for x in self.call.arrays[:C] if x)
        if 0 in a.shape + b.shape:
            return None
        problem, out = lower(self.call), self.call.arrays[OUT]
        result = "T" if out and _order(out) == "T" else ""
        if problem.is_symmetric and problem.dtype.kind != "c" and len(b.shape) > 1:
            return Shape("gram", b.shape, (), problem.dtype.name, _order(b) + result)
        return Shape("matmul", a.shape, b.shape, problem.dtype.name, _order(a) + _order(b) + result)


def tallies_of(recording: Recording) -> list[Tally]:
    """Most time first."""
    merged: dict[Tally, Tally] = {}
    for record, total in recording.totals.copy().items():
        empty = _empty_tally(record)
        sofar = merged.get(empty, empty)
        merged[empty] = sofar._replace(
            calls=sofar.calls + total.calls,
            steps=sofar.steps + total.steps,
            seconds=sofar.seconds + total.seconds,
        )
    return sorted(merged.values(), key=lambda tally: -tally.seconds)


def _empty_tally(record: Record) -> Tally:
    call = Call.from_runtime(record.call) if record.call else None
    reason = reason_for(record, call) if record.reason == "" else record.reason
    if call:
        upper = call.upper_bound and call.upper_bound._replace(threads=1)
        call = call._replace(threads=1, upper_bound=upper)
    return Tally(record.site, record.hook, call, record.made, record.contraction, reason)


def _contraction(made: Sketch, sizes: str) -> str:
    if made.function.__name__ == "tensordot":
        axes = dict(made.kwargs).get("axes", made.args[2] if len(made.args) > 2 else 2)
        return f"{sizes}, axes={_operand(axes)}"
    subscripts = made.args[0] if made.args else ""
    if isinstance(subscripts, bytes):
        subscripts = subscripts.decode("latin-1")
    if isinstance(subscripts, str):
        return f"'{subscripts}' {sizes}"
    inputs, output = made.args[1::2], made.args[-1:] * (len(made.args) % 2)
    return "->".join([",".join(map(_labels, inputs)), *map(_labels, output)]) + f" {sizes}"


def _labels(labels: Any) -> str:
    if type(labels) is not tuple:
        return "?"
    return f"[{','.join('...' if x is ... else _operand(x) for x in labels)}]"


def _kind_of(operand: Any) -> str:
    """A whole number must not pass for a shape, nor a list of them for axes."""
    return {int: "number", tuple: "list"}.get(type(operand)) or _operand(operand)


def _operand(x: Any) -> str:
    if isinstance(x, ArraySketch):
        return spelled(x.shape) or "()"
    if isinstance(x, Foreign):
        return x.type_name
    if type(x) is tuple:
        return f"({','.join(map(_operand, x))})"
    return "number" if x is None else str(x)


def _order(array: Array) -> str:
    is_transposed = len(array.shape) > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1])
    return "T" if is_transposed else "N"


def _is_dense(array: Array) -> bool:
    steps = [x for size, x in zip(array.shape[-2:], array.strides[-2:], strict=True) if size > 1]
    return not steps or array.dtype.itemsize in steps
