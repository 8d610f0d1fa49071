"""Wide integers mostly hold small values. Each call measures them, and takes a narrower or a
floating-point kernel only where the bounds prove that no sum can lose a bit."""

from ...kernels.formats import Format
from ...kernels.formula import Formula
from ...schedule import steps
from ...schedule.assembly import Work
from ...schedule.strategy import Rule, Strategy
from .. import instructions
from ..request import Candidate, Request
from . import blocked
from .guarded import Limited, can_scan, guarded_work

_FOR_SMALL_VALUES = Rule(0.5, "Most integers are small enough for a much quicker kernel")


def candidate(exact: Strategy, request: Request) -> Candidate | None:
    """`exact` is the best packing strategy that takes any values."""
    machine, problem = request.machine, exact.problem
    formula, k = Formula.of(problem), problem.k
    is_wide_integer = formula.result.kind in "iu" and formula.result.bits >= 32
    if (
        not is_wide_integer
        or exact.kernel.formula.grouping
        or problem.weights
        or not can_scan(problem)
    ):
        return None
    if min(problem.m, problem.n, k) < machine.tuned.bounded_min_side:
        return None

    limited: list[Limited] = []
    if pairs := instructions.in_pairs(machine, formula):
        # An int32 result may wrap just as the sums do; an int64 one may not.
        max_product = 0 if formula.result.bits == 32 else max(1, 2**31 // k)
        narrow = blocked.strategy(problem, request._replace(machine=pairs[0]), pairs[1])
        limited.append(Limited(narrow, 2**15, max_product))
    if formula.result.bits == 64:
        floating = blocked.strategy(problem, request, formula._replace(working=Format("f", 64)))
        limited.append(Limited(floating, 2**53, max(1, 2**53 // k)))
    if not limited:
        return None

    def work() -> Work:
        return guarded_work(limited, exact, request)

    def story() -> list[str]:
        kinds = " or ".join(
            "int16" if x.kernel.formula.grouping else "float64" for x, _, _ in limited
        )
        return [
            f"Each call bounds the factors' values, and multiplies in {kinds} if that is exact.",
            *exact.story(),
            *steps.story(steps.lay_out(machine, exact, request.threads, is_one_step=True)),
        ]

    return Candidate("bounded", problem, exact.cycles, work, story, rule=_FOR_SMALL_VALUES)
