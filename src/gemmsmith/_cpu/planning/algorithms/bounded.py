"""Wide integers mostly hold small values. Each call measures them, and takes a narrower or a
floating-point kernel only where the bounds prove that no sum can lose a bit."""

from ...._core.problem import Problem
from ...jit.compiler import address_of
from ...jit.records import size_of
from ...jit.values import I64
from ...kernels.abi import Steps
from ...kernels.bounds import SCAN_TASKS, Choose, Lines, Option, Scan
from ...kernels.formats import Format, format_of
from ...kernels.formula import Formula
from ...schedule import steps
from ...schedule.assembly import Step, Work
from ...schedule.geometry import general_steps
from ...schedule.strategy import Rule, Strategy
from .. import instructions
from ..request import Candidate, Request
from . import blocked

_FOR_SMALL_VALUES = Rule(0.5, "Most integers are small enough for a much quicker kernel")


def candidate(exact: Strategy, request: Request) -> Candidate | None:
    """`exact` is the blocked strategy, which takes any values."""
    machine, problem = request.machine, exact.problem
    b, formula, k = problem.factors[1], Formula.of(problem), problem.k
    is_wide_integer = formula.result.kind in "iu" and formula.result.bits >= 32
    if not is_wide_integer or exact.kernel.formula.grouping or problem.weights or b.is_packed:
        return None
    if (
        min(problem.m, problem.n, k) < machine.tuned.bounded_least_side
        or len(problem.batch) > 1
        or problem.has_groups
    ):
        return None

    limited: list[tuple[Strategy, int, int]] = []
    if pairs := instructions.in_pairs(machine, formula):
        # An int32 result may wrap just as the sums do; an int64 one may not.
        most_product = 0 if formula.result.bits == 32 else max(1, 2**31 // k)
        narrow = blocked.strategy(problem, request._replace(machine=pairs[0]), pairs[1])
        limited.append((narrow, 2**15, most_product))
    if formula.result.bits == 64:
        floating = blocked.strategy(problem, request, formula._replace(working=Format("f", 64)))
        limited.append((floating, 2**53, max(1, 2**53 // k)))
    if not limited:
        return None

    def work() -> Work:
        choices = [*limited, (exact, 0, 0)]
        parts = [
            steps.work_of(machine, steps.lay_out(machine, strategy, request.threads), is_hot=False)
            for strategy, _, _ in choices
        ]
        options, offset = [], len(choices) * size_of(Option())
        for part, (_, element, product) in zip(parts, choices, strict=True):
            main = part.steps[0]
            options.append(
                Option(element, product, address_of(main.kernel), main.tasks, part.rounds, offset)
            )
            offset += size_of(main.params)
        params = (*options, *(part.steps[0].params for part in parts))
        choosing = Step(
            Choose(request.machine.family, len(options)), max(x.tasks for x in options), params
        )
        closing = parts[-1].steps[1:]
        return Work(
            [_scanning(problem, request, 0), _scanning(problem, request, 1), choosing, *closing],
            cycles=exact.cycles,
            closing_steps=len(closing),
            rounds=max(part.rounds for part in parts),
            threads=parts[-1].threads,
            private_bytes=max(part.private_bytes for part in parts),
            shared_bytes=2 * SCAN_TASKS * I64.size,
            in_place=list(set.intersection(*(set(part.in_place) for part in parts))),
        )

    def story() -> list[str]:
        kinds = " or ".join(
            "int16" if x.kernel.formula.grouping else "float64" for x, _, _ in limited
        )
        return [
            f"Each call bounds the factors' values, and multiplies in {kinds} if that is exact.",
            *exact.story(),
            *steps.story(steps.lay_out(machine, exact, request.threads)),
        ]

    return Candidate("bounded", problem, exact.cycles, work, story, rule=_FOR_SMALL_VALUES)


def _scanning(problem: Problem, request: Request, role: int) -> Step:
    x, shape = problem.factors[role], ((problem.m, problem.k), (problem.k, problem.n))[role]
    if abs(x.row) < abs(x.col):
        x, shape = x.T, shape[::-1]
    step = x.batch[-1] if x.batch else 0
    lines = Lines(role, problem.count if step else 1, *shape, Steps(step, x.row, x.col))
    return Step(
        Scan(request.machine.family, format_of(x.dtype), Lines(steps=general_steps(x))),
        SCAN_TASKS,
        lines,
    )
