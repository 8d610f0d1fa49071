"""Programs that scan their factors on each call, and run the best strategy that those allow."""

from collections.abc import Sequence
from typing import NamedTuple

from ...._core.problem import Problem
from ...jit.compiler import KernelAddress
from ...jit.records import size_of
from ...jit.values import I64
from ...kernels.abi import Steps
from ...kernels.bounds import SCAN_TASKS, Choose, GuardedKernel, Lines, MagnitudeScan
from ...kernels.formats import format_of
from ...schedule import steps
from ...schedule.assembly import Step, Work
from ...schedule.geometry import general_steps
from ...schedule.strategy import Strategy
from ..request import Request


class Limited(NamedTuple):
    """A strategy that is right only if the bounds that `MagnitudeScan` finds are within these."""

    strategy: Strategy
    max_element: int
    max_product: int = 0  # 0: no limit


def can_scan(problem: Problem) -> bool:
    return len(problem.batch) <= 1 and not problem.has_groups and not problem.factors[1].is_packed


def guarded_work(limited: Sequence[Limited], exact: Strategy, request: Request) -> Work:
    """`exact` takes any values. All must have the same problem and closing steps."""
    machine, problem, choices = request.machine, exact.problem, [*limited, Limited(exact, 0)]
    layouts = (
        steps.lay_out(machine, x.strategy, request.threads, is_one_step=True) for x in choices
    )
    parts = [steps.work_of(machine, layout, is_hot=False) for layout in layouts]
    options, offset = [], len(choices) * size_of(GuardedKernel())
    for part, (_, element, product) in zip(parts, choices, strict=True):
        main = part.steps[0]
        options.append(
            GuardedKernel(
                element, product, KernelAddress(main.kernel), main.tasks, part.rounds, offset
            )
        )
        offset += size_of(main.params)
    params = (*options, *(part.steps[0].params for part in parts))
    choosing = Step(Choose(machine.family, len(options)), max(x.tasks for x in options), params)
    closing = parts[-1].steps[1:]
    return Work(
        [_scanning(problem, request, 0), _scanning(problem, request, 1), choosing, *closing],
        closing_steps=len(closing),
        rounds=max(part.rounds for part in parts),
        threads=parts[-1].threads,
        private_bytes=max(part.private_bytes for part in parts),
        shared_bytes=2 * SCAN_TASKS * I64.size,
        in_place=list(set.intersection(*(set(part.in_place) for part in parts))),
        cycles=exact.cycles,
    )


def _scanning(problem: Problem, request: Request, role: int) -> Step:
    x, shape = problem.factors[role], ((problem.m, problem.k), (problem.k, problem.n))[role]
    if abs(x.row) < abs(x.col):
        x, shape = x.T, shape[::-1]
    step = x.batch[-1] if x.batch else 0
    lines = Lines(role, problem.count if step else 1, *shape, Steps(step, x.row, x.col))
    bits = 32 if format_of(problem.dtype).bits <= 32 else 64
    scan = MagnitudeScan(
        request.machine.family, format_of(x.dtype), Lines(steps=general_steps(x)), bits
    )
    return Step(scan, SCAN_TASKS, lines)
