"""What the C runtime calls when its cache has no program for a call on the CPU."""

import functools
from typing import Any

from . import _runtime
from ._axes import overlaps_itself
from ._by_numpy import run_by_numpy
from ._call import OUT, Call
from ._cpu import planner
from ._cpu.families import runnable_families
from ._cpu.program import Candidate, Request, handed_to
from ._dtypes import needs_numpy
from ._foreign import run_through_copy
from ._lowering import lower
from ._problem import Problem
from ._stack import with_roomy_stack
from ._tuning import saved


def candidates_for(call: Call, is_small: bool, is_hot: bool | None) -> list[Candidate]:
    """The ways to run a call, best first. Raises if the call is wrong.

    `is_hot` is None for the one program that all small problems of its class will share.
    """
    problem = lower(call)
    family = runnable_families()[call.kernel]
    request = Request(family, call.threads, is_small, bool(is_hot), is_for_class=is_hot is None)
    return handed_over(call, problem) or [
        *_tuned(problem, request),
        *planner.candidates(problem, request),
    ]


def handed_over(call: Call, problem: Problem) -> list[Candidate]:
    """The one way to run a call that the kernels cannot take as it is; else nothing."""
    if needs_numpy(problem.dtype) or any(x and needs_numpy(x.dtype) for x in call.arrays):
        reason = "NumPy does the arithmetic: there are no kernels for long double or object."
        return [handed_to(functools.partial(run_by_numpy, problem), problem, "numpy", reason)]
    out = call.arrays[OUT]
    if out and 0 not in out.shape and overlaps_itself(out):
        reason = "Elements of out may share memory, so the result is computed apart and copied."
        return [handed_to(run_through_copy, problem, "through_copy", reason)]
    return []


def explored(problem: Problem, request: Request) -> list[Candidate]:
    """All that tuning chooses among. Always hot, so that a choice holds from the first call on."""
    return planner.candidates(problem, request._replace(is_hot=True, is_exploring=True))


def _tuned(problem: Problem, request: Request) -> list[Candidate]:
    """The saved choice, if there is one and this version still offers it."""
    # A choice for one size cannot apply to its whole class.
    if request.is_for_class or not (choices := saved.choices()):
        return []
    choice = choices.get(saved.problem_key(problem, request.family))
    offered = explored(problem, request) if choice else []
    return [_marked_as_tuned(x) for x in offered if (x.name, x.variant) == choice][:1]


def _marked_as_tuned(candidate: Candidate) -> Candidate:
    note = "Tuning timed this as the quickest on this machine, which outranks the estimates."
    return candidate._replace(explain=lambda: [*candidate.explain(), note])


@with_roomy_stack
def plan_program(
    description: tuple[Any, ...], is_small: bool, is_hot: bool | None
) -> _runtime.Program:
    return candidates_for(Call.from_runtime(description), is_small, is_hot)[0].build()
