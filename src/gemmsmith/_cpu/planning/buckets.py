"""Fine buckets: one template for products of about the same sizes, so a new shape needs no plan.

A template is the cold program of the bucket's upper bound. The runtime copies it for each member
and fills in the sizes. Any plan of a member's own adds each sum's terms in the template's order,
so its bits are the same by every way in, and however often it has run.

There is no template for a long or tuned product, `gram`, a Packed, normwise accuracy, or dtypes
that `np.result_type` cannot promote, such as bfloat16 with float16.
"""

import functools
import math
from typing import NamedTuple

from ..._core.call import Call
from ..._core.dtypes import kind_of
from ..._core.lowering import lower
from ..._core.operands import C
from ..._core.problem import Problem
from ..jit.values import ceil_div, round_up
from ..kernels.dots import Dots
from ..kernels.driver import Extent, Schedule
from ..kernels.lanes import Lanes
from ..kernels.microkernel import Microkernel
from ..schedule import steps
from ..schedule.assembly import Step, Work
from ..schedule.closing import UNIT
from ..schedule.driving import driven, schedule_of
from ..schedule.geometry import geometry_of
from ..schedule.groups import Tables
from ..schedule.strategy import Strategy
from . import planner, saved
from .algorithms import split_k
from .request import Candidate, Request

_SPREAD = 2  # a bucket's upper bound is less than this many times any member's size


class Order(NamedTuple):
    """All that decides the bits of a floating-point product."""

    dot_lanes: int  # 0 for a kernel whose vectors run across the sums, not along them
    chains: int
    kc: int
    slice_depth: int
    is_wide: bool
    triangle: str  # of a complex result, since mirroring could change the sign of a zero


def model_for(upper: Call, request: Request) -> Strategy | None:
    """The template's strategy. None if each member is to have a plan and an order of its own."""
    problem = lower(upper._replace(overwritten=upper.overwritten & 1 << C))
    if problem.b is None or _may_hold_tuned_product(problem):
        return None
    if request.is_normwise and kind_of(problem.dtype) in "fc":
        return None
    return _model(problem, request._replace(is_hot=False, is_upper_bound=True))


@functools.lru_cache(maxsize=256)
def _model(upper: Problem, request: Request) -> Strategy | None:
    best = planner.ranked(upper, request)[0]
    is_long = best.cycles > planner.COMPILE_CYCLES  # next to it, planning costs nothing
    if is_long or best.problem.batch != upper.batch or best.flushes_subnormals:
        return None
    if isinstance(best.kernel, Lanes):  # it has the stack's strides compiled in
        return None
    return best


def _may_hold_tuned_product(upper: Problem) -> bool:
    """Told by k and the number of results, which stay the same however a stack is folded."""
    results = upper.count * upper.m * upper.n
    return any(
        k <= upper.k < _SPREAD * k and math.prod(sizes) <= results < _SPREAD**3 * math.prod(sizes)
        for *sizes, k in saved.tuned_products()
    )


def template(model: Strategy, request: Request) -> Candidate:
    def explain() -> list[str]:
        return [*model.story(), "It runs on the template that it shares with nearby sizes."]

    return Candidate(
        *(model.name, model.problem, model.cycles, lambda: _work(model, request), explain),
        rule=model.rule,
        calls_until_hot=planner.calls_until_hot(model.cycles),
        is_template=True,
    )


def _work(strategy: Strategy, request: Request) -> Work:
    """Each step is the driver's, and is followed by the units in which its tasks may be cut."""
    problem, blocking = strategy.problem, strategy.blocking
    layout = steps.lay_out(request.machine, strategy, request.threads)
    work = steps.work_of(request.machine, layout, is_hot=False)
    looping = len(work.steps) - work.closing_steps
    *copying, main = work.steps[:looping]
    if not isinstance(main.params[0], Schedule):
        geometry = geometry_of(problem)
        whole, is_lower = Extent(*geometry.sizes), strategy.kernel.traits.is_lower
        schedule = schedule_of(problem, geometry, main.kernel, whole, whole, is_lower)
        main, _ = driven(problem, schedule, Tables(problem, whole, whole, aligns_results=True), 0)

    def with_units(step: Step, items: int, rows: int, cols: int) -> Step:
        return step._replace(params=(step.params[0], Extent(items, rows, cols, 0)))

    divisible = [
        *(
            with_units(step, blocking.item_unit, blocking.row_unit, blocking.col_unit)
            for step in (*copying, main)
        ),
        *(with_units(step, 1, UNIT, UNIT) for step in work.steps[looping:]),
    ]
    return work._replace(steps=divisible)


def member_candidate(problem: Problem, request: Request, model: Strategy) -> Candidate:
    """The best plan for one member that gives the bits of the template made from `model`."""
    is_final, wanted = request.is_hot, _order(model, problem.k, _slices(model))
    request = request._replace(is_hot=request.is_hot and request.may_specialise)
    for strategy in sorted(planner.strategies(problem, request), key=lambda x: x.rank):
        if strategy.blocking.slices or strategy.flushes_subnormals:
            continue
        if _order(strategy, problem.k, 0) != wanted and _can_follow(strategy, model):
            strategy = _following(strategy, model)
        if _order(strategy, problem.k, strategy.blocking.slices) == wanted:
            if model.blocking.slices:
                strategy = split_k.in_slices(strategy, strategy.blocking.slices, model.rule)
            return planner.candidate(strategy, request, is_final)
    return template(model, request)


def _slices(model: Strategy) -> int:
    """As many as the template really has."""
    k, blocking = model.problem.k, model.blocking
    return blocking.slices and ceil_div(k, round_up(ceil_div(k, blocking.slices), blocking.kc))


def _order(strategy: Strategy, k: int, slices: int) -> Order:
    kernel, kc, problem = strategy.kernel, strategy.blocking.kc, strategy.problem
    assert isinstance(kernel, Microkernel | Dots | Lanes)
    is_mirrored = kernel.traits.is_lower and problem.dtype.kind == "c"
    return Order(
        dot_lanes=kernel.tile.lanes if isinstance(kernel, Dots) else 0,
        chains=1 if isinstance(kernel, Lanes) else kernel.tile.chains,
        kc=min(kc, k),
        slice_depth=slices and round_up(ceil_div(k, slices), kc),
        is_wide=kernel.traits.is_wide,
        triangle=("upper" if problem.is_transposed else "lower") if is_mirrored else "",
    )


def _can_follow(strategy: Strategy, model: Strategy) -> bool:
    """Whether it would be about as quick in the model's order as in its own."""
    if type(strategy.kernel) is not type(model.kernel):
        return False
    # Chains take registers, which only a tile as small as the model's has to spare.
    is_alike = strategy.problem.is_transposed == model.problem.is_transposed
    is_alike &= strategy.name == (model.variant.split()[0] if model.blocking.slices else model.name)
    own, theirs = (_order(x, strategy.problem.k, 0) for x in (strategy, model))
    return is_alike or (own.chains >= theirs.chains and own.kc / 2 <= theirs.kc <= 2 * own.kc)


def _following(strategy: Strategy, model: Strategy) -> Strategy:
    kernel, theirs, kc = strategy.kernel, model.kernel, model.blocking.kc
    assert isinstance(kernel, Microkernel | Dots) and isinstance(theirs, Microkernel | Dots)
    tile = kernel.tile._replace(chains=theirs.tile.chains)
    k = strategy.problem.k
    strip_bytes = strategy.scratch_bytes // min(strategy.blocking.kc, k)  # for each term
    return strategy._replace(
        kernel=kernel._replace(tile=tile, is_wide=theirs.is_wide),  # type: ignore[arg-type]
        blocking=strategy.blocking._replace(kc=kc, slices=_slices(model)),
        scratch_bytes=strip_bytes * min(kc, k),
    )
