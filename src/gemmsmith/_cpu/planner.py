"""Asks each algorithm what it would cost."""

from collections.abc import Iterator

from .._axes import simplify_product, simplify_sum
from .._problem import Problem
from . import schedule, specialise
from .algorithms import across_stack, blocked, bounded, direct, dots, few_rows, small, split_k, sums
from .program import Candidate, Request, assemble
from .strategy import Strategy

_PRODUCT_ALGORITHMS = (direct, blocked, dots, few_rows)


def candidates(problem: Problem, request: Request) -> list[Candidate]:
    """Best first. The order depends on neither threads, nor overlap, nor `is_hot`."""
    if 0 in problem.result.shape:
        story = ["The result has no elements."]
        return [Candidate("empty", 1, lambda: assemble(problem, (), 0), lambda: story)]
    is_tiny = request.is_small and small.is_tiny(problem) and not problem.batch
    # Only a plan of its own can overwrite a factor without a temporary.
    overwrites_factor = problem.b and (problem.is_out(problem.a) or problem.is_out(problem.b))
    if (request.is_for_class or is_tiny) and not overwrites_factor:
        return [small.candidate(problem, request)]
    if request.is_small and problem.dtype.kind == "c":
        problem = problem._replace(is_symmetric=False)  # mirroring could change the sign of a zero
    sized = request._replace(is_hot=request.is_hot and specialise.may_specialise())
    ranked = _ranked(problem, sized)
    if (
        not sized.is_hot
        and ranked[0].cycles > specialise.COMPILE_CYCLES
        and specialise.may_specialise()
    ):
        sized = request = request._replace(is_hot=True)
        ranked = _ranked(problem, sized)
    offered = [_candidate(strategy, request, sized.is_hot) for strategy in ranked]
    exact = next((x for x in ranked if x.name == "blocked"), None)
    if exact and (guarded := bounded.candidate(exact.problem, sized, exact)):
        offered.append(guarded)
    return sorted(offered, key=lambda x: x.cycles)


def _ranked(problem: Problem, request: Request) -> list[Strategy]:
    """The best orientation of each algorithm; when exploring, all of them."""
    best: dict[tuple[str, str], Strategy] = {}
    for strategy in sorted(_strategies(problem, request), key=lambda x: x.cycles):
        if request.is_small and not small.keeps_bits(problem, strategy):
            continue
        if request.is_exploring:
            strategy = strategy._replace(variant=_full_variant(strategy))
        best.setdefault((strategy.name, strategy.variant), strategy)
    return list(best.values())


def _full_variant(strategy: Strategy) -> str:
    """Tuning saves it, so it must not depend on how the strategies rank."""
    marks = {
        strategy.variant: True,
        "turned": strategy.problem.is_transposed,
        "grouped": strategy.kernel.formula.grouping is not None,
        "repacked": strategy.blocking.packs_b and strategy.problem.factors[1].is_packed,
    }
    return ", ".join(mark for mark, applies in marks.items() if mark and applies) or "as given"


def _strategies(problem: Problem, request: Request) -> Iterator[Strategy]:
    if problem.b is None:
        yield from sums.strategies(simplify_sum(problem), request)
        return
    problem = simplify_product(problem)
    if problem.factors[1].is_packed:
        yield from blocked.strategies(problem, request)
        return
    wholes = [
        strategy
        for turned in (problem, problem.T)
        for algorithm in _PRODUCT_ALGORITHMS
        for strategy in algorithm.strategies(turned, request)
    ]
    yield from wholes
    wholes.sort(key=lambda x: x.cycles)
    yield from filter(None, map(split_k.split, wholes if request.is_exploring else wholes[:1]))
    yield from across_stack.strategies(problem, request)


def _candidate(strategy: Strategy, request: Request, is_hot: bool) -> Candidate:
    return Candidate(
        strategy.name,
        strategy.cycles,
        lambda: schedule.build(strategy, request, is_hot),
        lambda: [*strategy.story(), *schedule.story(strategy, request)],
        strategy.variant,
    )
