"""Plans a product or a sum on the CPU."""

import functools
from collections.abc import Iterator

from .._core.axes import overlaps_itself
from .._core.call import Call, Heat
from .._core.dtypes import kind_of, needs_numpy
from .._core.lowering import lower
from .._core.operands import OUT, A, B
from .._core.problem import Problem
from .._cpu.jit import loader
from .._cpu.machine.families import runnable_families
from .._cpu.machine.model import this_machine
from .._cpu.planning import buckets, planner, saved
from .._cpu.planning.request import Candidate, Request, handed_to
from .._cpu.schedule.assembly import Image
from .by_numpy import run_by_numpy
from .overlap import run_through_copy

TUNED = "Tuning timed this as the quickest on this machine, which outranks the estimates."


def request_for(call: Call, is_hot: bool) -> Request:
    """All that the planner may know of this machine and this process."""
    machine = this_machine(runnable_families()[call.kernel])
    request = Request(machine, call.threads, call.size_class, is_hot)
    return request._replace(may_specialise=loader.has_room(), is_normwise=call.is_normwise)


def plan_function(call: Call, heat: Heat) -> Image:
    return next(candidates_for(call, heat)).image()


def candidates_for(call: Call, heat: Heat) -> Iterator[Candidate]:
    """The ways to run a product or a sum. The first is the choice. Raises if the call is wrong."""
    problem, request = lower(call), request_for(call, heat is Heat.HOT)
    if handover := handed_over(call, problem):
        yield from handover
        return
    if model := call.upper_bound and buckets.model_for(call.upper_bound, request):
        # Only a plan of its own can overwrite a factor without a temporary.
        if heat is Heat.NEW and not call.overwritten & (1 << A | 1 << B):
            yield buckets.template(model, request)
        # Integers are exact in any order, and a small product keeps the order of its class.
        elif kind_of(problem.dtype) in "fc" and not request.is_small:
            yield buckets.member_candidate(problem, request, model)
    elif heat is Heat.NEW and request.is_small and not call.upper_bound:
        request = request._replace(is_for_class=True)
    else:
        yield from _tuned(problem, request)
    yield from planner.candidates(problem, request)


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
    if not (choices := saved.choices()):
        return []
    choice = choices.get(saved.problem_key(problem, request))
    offered = explored(problem, request) if choice else []
    return [_marked_as_tuned(x) for x in offered if (x.name, x.variant) == choice][:1]


def _marked_as_tuned(candidate: Candidate) -> Candidate:
    return candidate._replace(explain=lambda: [*candidate.explain(), TUNED])
