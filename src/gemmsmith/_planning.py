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


def candidates_for(call: Call, is_small: bool, is_hot: bool) -> list[Candidate]:
    """The ways to run a call, best first. Raises if the call is wrong."""
    problem = lower(call)
    if needs_numpy(problem.dtype) or any(x and needs_numpy(x.dtype) for x in call.arrays):
        reason = "NumPy does the arithmetic: there are no kernels for long double or object."
        return [handed_to(functools.partial(run_by_numpy, problem), problem, "numpy", reason)]
    out = call.arrays[OUT]
    if out and 0 not in out.shape and overlaps_itself(out):
        reason = "Elements of out may share memory, so the result is computed apart and copied."
        return [handed_to(run_through_copy, problem, "through_copy", reason)]
    family = runnable_families()[call.kernel]
    return planner.candidates(problem, Request(family, call.threads, is_small, is_hot))


def plan_program(description: tuple[Any, ...], is_small: bool, is_hot: bool) -> _runtime.Program:
    return candidates_for(Call.from_runtime(description), is_small, is_hot)[0].build()
