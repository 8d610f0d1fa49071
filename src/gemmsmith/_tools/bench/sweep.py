"""Grows one size at a time, to find cliffs between algorithms and threads that do harm."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._api.cpu_programs import candidates_for
from ..._api.options import options
from ..._api.plans import plan
from ..._api.plans.binding import bind
from ..._api.tuning.timing import Timed, best_seconds
from ..._core.call import Call, Heat, SizeClass
from ..._interop.operands import on_host
from ..samples import sample
from ..shapes import Shape
from .comparison import agrees
from .contests import Contest, contest_on

# A step in time beyond this factor, and beyond what the extra work explains, is a cliff.
CLIFF = 1.25
# Two threads do harm when they take this many times as long as one.
HARM = 1.05
_SIZES_PER_DOUBLING = 2
_ROUNDS = 9
_SPAN_SECONDS = 0.002

# The sizes that grow from one, the far end, and the layout. `s` is the length of a stack.
USUAL_LINES = (
    ("m", "1e6x8x8", "NN"),
    ("m", "256x1024x1024", "NN"),
    ("m", "256x1024x1024", "NT"),
    ("n", "8x1e6x8", "NN"),
    ("n", "1024x256x1024", "NN"),
    ("k", "8x8x1e6", "TN"),
    ("k", "8x8x1e6", "NT"),
    ("k", "64x64x65536", "TN"),
    ("k", "1024x1024x256", "NN"),
    ("mn", "128x128x30000", "TN"),
    ("nk", "30000x128x128", "NN"),
    ("mnk", "512x512x512", "NN"),
    ("mnk", "200x64x64x64", "NN"),
    ("s", "1e5x4x4x4", "NN"),
)


class Line(NamedTuple):
    axes: str
    end: Shape

    def _sizes(self) -> dict[str, int]:
        *stack, m, k = self.end.a
        return {"s": math.prod(stack), "m": m, "n": self.end.b[-1], "k": k}

    @property
    def length(self) -> int:
        return self._sizes()[self.axes[0]]

    def at(self, size: int) -> Shape:
        s, m, n, k = {**self._sizes(), **dict.fromkeys(self.axes, size)}.values()
        batch = (s,) if len(self.end.a) > 2 else ()
        return Shape.product(m, n, k, self.end.dtype, self.end.layout, batch)

    def __str__(self) -> str:
        grown = " = ".join(self.axes).replace("s", "stack length")
        return f"{grown} up to {self.end}"


class Point(NamedTuple):
    size: int
    algorithm: str
    flops: int
    one_thread: float  # seconds
    two_threads: float
    numpy: float  # on one thread
    agrees: bool
    is_cliff: bool = False  # between the size before and this one

    @property
    def threads_harm(self) -> bool:
        return self.two_threads > HARM * self.one_thread

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "threads_harm": self.threads_harm}


def lines_to(end: Shape) -> list[Line]:
    """One for each size of a product. Raises ValueError for anything else."""
    is_product = end.function == "matmul" and min(len(end.a), len(end.b)) > 1
    if not is_product or end.a[:-2] != end.b[:-2] or 0 in end.a + end.b:
        raise ValueError(f"cannot sweep {end}: give a product as MxNxK or SxMxNxK, none empty")
    lines = [Line(axis, end) for axis in "smnk"]
    return [line for line in lines if line.length > 1] or lines[-1:]


def sizes_along(length: int, algorithm_at: Callable[[int], object]) -> list[int]:
    """A geometric series, and both sides of each change of algorithm between its terms."""
    terms = range(math.ceil(math.log2(length) * _SIZES_PER_DOUBLING))
    series = {length, *(round(2 ** (i / _SIZES_PER_DOUBLING)) for i in terms)}

    def boundaries(low: int, high: int) -> list[int]:
        if algorithm_at(low) == algorithm_at(high):
            return []
        if high - low == 1:
            return [low, high]
        middle = (low + high) // 2
        return boundaries(low, middle) + boundaries(middle, high)

    return sorted(series.union(*itertools.starmap(boundaries, itertools.pairwise(sorted(series)))))


def is_cliff(before: Point, after: Point) -> bool:
    """Time should neither fall as the size grows, nor grow faster than the work.

    A jump counts only between algorithms: within one, it marks the end of a cache.
    """
    step = after.one_thread / before.one_thread
    has_jumped = step > CLIFF * after.flops / before.flops and after.algorithm != before.algorithm
    return has_jumped or step < 1 / CLIFF


def run(line: Line) -> list[Point]:
    """Each point is timed once, and all alike."""
    points = []
    before = None
    for size in sizes_along(line.length, lambda size: _algorithm(line.at(size))):
        untimed, contest = _prepared(line, size)
        point = _timed(untimed, contest, before)
        points.append(point)
        before = point, contest.ours
    return points


def _algorithm(shape: Shape) -> tuple[str, bool]:
    """Compiles nothing. Being small is a boundary too, because it changes what is offered."""
    function, inputs, out = sample(shape, is_hollow=True)
    call = Call.of(on_host(bind(function, *inputs, out=out)))
    return next(candidates_for(call, Heat.HOT)).name, call.size_class is not SizeClass.LARGE


def _prepared(line: Line, size: int) -> tuple[Point, Contest]:
    """Through a plan, which runs at once as a plain call would after its warm-up."""
    shape = line.at(size)
    function, inputs, out = given = sample(shape)
    planned = plan(function, *inputs, out=out)
    contest = contest_on(shape, given, out)._replace(ours=partial(planned, *inputs, out))
    return Point(size, planned.algorithm, shape.flops(), 0, 0, 0, agrees(contest)), contest


def _timed(point: Point, contest: Contest, before: tuple[Point, Timed] | None) -> Point:
    """Compares only times from one round, the size before's included: machines drift."""
    turns = [(contest.ours, 1), (contest.ours, 2), (contest.numpy[0], 1)]
    if before:
        turns.append((before[1], 1))
    times = np.array([[_seconds(*turn) for turn in turns] for _ in range(_ROUNDS)])
    ratios = np.median(times / times[:, :1], axis=0)
    one, two, numpy, *earlier = (ratios * times[:, 0].min()).tolist()
    point = point._replace(one_thread=one, two_threads=two, numpy=numpy)
    if before:
        point = point._replace(is_cliff=is_cliff(before[0]._replace(one_thread=earlier[0]), point))
    return point


def _seconds(call: Timed, threads: int) -> float:
    with options(threads=threads):
        call()  # fills the caches and wakes the workers
        return best_seconds(call, _SPAN_SECONDS)
