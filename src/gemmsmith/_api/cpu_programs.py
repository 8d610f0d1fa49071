"""What the C runtime calls when its cache has no program for a call on the CPU."""

import functools
from typing import Any

from .. import _runtime
from .._core.axes import overlaps_itself
from .._core.call import NORMWISE, Call, SizeClass
from .._core.contraction.call import Contraction
from .._core.dtypes import needs_numpy
from .._core.lowering import lower
from .._core.operands import OUT
from .._core.problem import Problem
from .._core.stack import with_roomy_stack
from .._cpu.jit import compiler
from .._cpu.machine import this_machine
from .._cpu.machine.families import Family, runnable_families
from .._cpu.planning import planner, saved
from .._cpu.planning.request import Candidate, Request, handed_to
from .by_numpy import run_by_numpy
from .overlap import run_through_copy

TUNED = "Tuning timed this as the quickest on this machine, which outranks the estimates."


def family_of(kernel: int) -> Family:
    return runnable_families()[kernel % NORMWISE]


def request_for(call: Call | Contraction, is_hot: bool | None) -> Request:
    size_class = call.size_class if isinstance(call, Call) else SizeClass.LARGE
    return request_of(call.kernel, call.threads, is_hot)._replace(size_class=size_class)


def request_of(kernel: int, threads: int, is_hot: bool | None) -> Request:
    """All that the planner may know of this machine and this process."""
    request = Request(this_machine(family_of(kernel)), threads, is_hot=bool(is_hot))
    return request._replace(
        is_for_class=is_hot is None,
        may_specialise=compiler.has_room(),
        is_normwise=kernel >= NORMWISE,
    )


def candidates_for(call: Call, is_hot: bool | None) -> list[Candidate]:
    """The ways to run a call, best first. Raises if the call is wrong.

    `is_hot` is None for the one program that all small problems of its class will share.
    """
    problem, request = lower(call), request_for(call, is_hot)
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
    choice = choices.get(saved.problem_key(problem, request))
    offered = explored(problem, request) if choice else []
    return [_marked_as_tuned(x) for x in offered if (x.name, x.variant) == choice][:1]


def _marked_as_tuned(candidate: Candidate) -> Candidate:
    return candidate._replace(explain=lambda: [*candidate.explain(), TUNED])


@with_roomy_stack
def plan_program(description: tuple[Any, ...], is_hot: bool | None) -> _runtime.Program:
    return candidates_for(Call.from_runtime(description), is_hot)[0].build()
