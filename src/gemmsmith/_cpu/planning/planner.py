"""Asks each algorithm what it would cost. It reads nothing but the problem and the request."""

from collections.abc import Iterator

from ..._core.axes import simplify_product, simplify_sum
from ..._core.problem import Problem
from ..kernels.formula import Formula
from ..schedule import steps
from ..schedule.assembly import Work
from ..schedule.strategy import Strategy
from .algorithms import (
    across_stack,
    bilinear,
    blocked,
    bounded,
    direct,
    dots,
    few_rows,
    packed,
    small,
    split_k,
    sums,
)
from .algorithms.guarded import Limited, guarded_work
from .request import Candidate, Request

_PRODUCT_ALGORITHMS = (direct, blocked, dots, few_rows)
# About 30 ms, a brief compile. A shape asks for its own kernel once it has run for that long.
COMPILE_CYCLES = 100_000_000
_CALL_CYCLES = 500
_SCAN_STORY = "That instruction drops subnormals, so a call with tiny numbers runs in float32."


def candidates(problem: Problem, request: Request) -> list[Candidate]:
    """Best first. The order depends on neither threads, nor overlap, nor `is_hot`."""
    if 0 in problem.result.shape:
        story = ["The result has no elements."]
        return [Candidate("empty", problem, 1, Work, lambda: story)]
    is_final = request.is_hot  # it will not be planned again
    request = request._replace(is_hot=request.is_hot and request.may_specialise)
    is_tiny = request.is_small and small.is_tiny(request.machine, problem) and not problem.batch
    # Only a plan of its own can overwrite a factor without a temporary.
    overwrites_factor = problem.b and (problem.is_out(problem.a) or problem.is_out(problem.b))
    if (request.is_for_class or is_tiny) and not overwrites_factor:
        return [small.candidate(problem, request)]
    best = ranked(problem, request)
    if not request.is_hot and request.may_specialise and best[0].cycles > COMPILE_CYCLES:
        request, is_final = request._replace(is_hot=True), True
        best = ranked(problem, request)
    offered = [candidate(strategy, request, is_final) for strategy in best]
    if exact := next((x for x in best if x.name == "blocked"), None):
        offered += _with_other_arithmetic(exact, request)
    return sorted(offered, key=lambda x: x.rank)


def _with_other_arithmetic(exact: Strategy, request: Request) -> Iterator[Candidate]:
    """Relatives of the blocked strategy, which multiply less often or in another type."""
    for fast in bilinear.strategies(exact, request):
        if fast.kernel.formula.sums.is_float:
            yield bilinear.guarded(fast, exact, request)
        else:
            yield candidate(fast, request, is_final=True)
            exact = min(exact, fast, key=lambda x: x.cycles)
    if narrowed := bounded.candidate(exact, request):
        yield narrowed


def ranked(problem: Problem, request: Request) -> list[Strategy]:
    """The best orientation of each algorithm; when exploring, all of them."""
    if request.is_small and problem.b and len({x.is_conjugated for x in problem.factors}) > 1:
        # A conjugating mirror could change the sign of a zero. A plain one copies the same bits.
        problem = problem._replace(is_symmetric=False)
    best: dict[tuple[str, str], Strategy] = {}
    for strategy in sorted(strategies(problem, request), key=lambda x: x.rank):
        if request.is_small and not small.keeps_bits(problem, request, strategy):
            continue
        if request.is_exploring:
            strategy = strategy._replace(variant=_full_variant(strategy))
        best.setdefault((strategy.name, strategy.variant), strategy)
    return list(best.values())


def _full_variant(strategy: Strategy) -> str:
    """Tuning saves it, so it must not depend on how the strategies rank."""
    marks = {
        strategy.variant: True,
        "transposed": strategy.problem.is_transposed,
        "grouped": strategy.kernel.formula.grouping is not None,
        "repacked": strategy.blocking.packs_b and strategy.problem.factors[1].is_packed,
    }
    return ", ".join(mark for mark, applies in marks.items() if mark and applies) or "as given"


def strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    if problem.b is None:
        yield from sums.strategies(simplify_sum(problem), request)
        return
    problem = simplify_product(problem)
    if packed.has_own_strategies(problem):
        yield from packed.strategies(problem, request)
        return
    wholes = [
        strategy
        for oriented in (problem, problem.T)
        for algorithm in _PRODUCT_ALGORITHMS
        for strategy in algorithm.strategies(oriented, request)
    ]
    yield from wholes
    wholes = sorted((x for x in wholes if not x.flushes_subnormals), key=lambda x: x.rank)
    for whole in wholes if request.is_exploring else wholes[:1]:
        yield from split_k.strategies(whole, request)
    yield from across_stack.strategies(problem, request)


def candidate(strategy: Strategy, request: Request, is_final: bool) -> Candidate:
    def layout() -> steps.TaskLayout:
        return steps.lay_out(
            request.machine, strategy, request.threads, is_one_step=strategy.flushes_subnormals
        )

    def work() -> Work:
        if strategy.flushes_subnormals:
            exact = blocked.strategy(strategy.problem, request, Formula.of(strategy.problem))
            return guarded_work([Limited(strategy, max_element=1)], exact, request)
        return steps.work_of(request.machine, layout(), request.is_hot)

    def explain() -> list[str]:
        scan = [_SCAN_STORY] * strategy.flushes_subnormals
        return [*strategy.story(), *scan, *steps.story(layout())]

    may_improve = strategy.gains_from_sizes and not is_final and not strategy.flushes_subnormals
    return Candidate(
        *(strategy.name, strategy.problem, strategy.cycles, work, explain),
        variant=strategy.variant,
        rule=strategy.rule,
        calls_until_hot=calls_until_hot(strategy.cycles) if may_improve else 0,
    )


def calls_until_hot(cycles: float) -> int:
    return max(2, int(COMPILE_CYCLES / (cycles + _CALL_CYCLES)))
