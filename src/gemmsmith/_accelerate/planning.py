"""Answers the runtime with a program for one of NumPy's calls, or leaves the call to NumPy."""

import functools
from typing import Any

import numpy as np

from .. import _runtime
from .._api.by_numpy import run_by_numpy
from .._api.cpu_programs import candidates_for, request_for
from .._core.call import BULKY, FROM_NUMPY, Arguments, Call, Function, SizeClass
from .._core.lowering import lower
from .._core.problem import Problem
from .._core.stack import with_roomy_stack
from .._cpu.planning import bands
from .._cpu.planning.request import handed_to
from .._cpu.schedule.assembly import Work, assemble
from .._cpu.schedule.strategy import Strategy
from .failures import planned_or_none
from .policy import reason_to_leave

Description = tuple[Any, ...]  # of a call, from the runtime
Band = tuple[Description, int]  # its largest member, and its members' SizeClass


@with_roomy_stack
def plan_or_decline(
    description: Description, is_hot: bool | None, band: Band | None = None
) -> _runtime.Program:
    """With a band, `is_hot` is None for its template, and True for the call's own plan."""
    return planned_or_none(functools.partial(_program, description, is_hot, band)) or declined()


def _program(
    description: Description, is_hot: bool | None, band: Band | None
) -> _runtime.Program | None:
    """None for a call that the policy leaves, or a wrong one, for which NumPy has its own error."""
    call = Call.from_runtime(description)
    if reason_to_leave(call):
        return None
    call = as_own(call)
    try:
        if band is None:
            return candidates_for(call, is_hot)[0].build()
        return _hot_program(call, band) if is_hot else _template(call, band)
    except (TypeError, ValueError):
        if _is_well_formed(call):
            raise
        return None


def as_own(call: Call) -> Call:
    return call._replace(aliases=call.aliases & ~(FROM_NUMPY | BULKY))


def band_strategy(band: Band) -> Strategy | None:
    top = as_own(Call.from_runtime(band[0]))._replace(size_class=SizeClass(band[1]))
    return bands.strategy_for(lower(top), request_for(top, False))


def _template(call: Call, band: Band) -> _runtime.Program:
    strategy = band_strategy(band)
    return bands.template(strategy, request_for(call, False)) if strategy else _no_program()


def _hot_program(call: Call, band: Band) -> _runtime.Program:
    problem = lower(call)
    # Integers are exact in any order, and a small product keeps the order of its class.
    if problem.dtype.kind not in "fc" or call.size_class is not SizeClass.LARGE:
        return candidates_for(call, True)[0].build()
    model = band_strategy(band)
    best = model and bands.hot_candidate(problem, request_for(call, True), model)
    return best.build() if best else _no_program()


def _is_well_formed(call: Call) -> bool:
    try:
        lower(call)
    except (TypeError, ValueError):
        return False
    return True


def _any_problem() -> Problem:
    one = np.ones(1)
    return lower(Call.of(Arguments(Function.MATMUL, one, one)))


@functools.cache
def declined() -> _runtime.Program:
    """Any program with a fallback tells the runtime to go on into NumPy."""
    problem = _any_problem()
    return handed_to(functools.partial(run_by_numpy, problem), problem, "numpy", "").build()


@functools.cache
def _no_program() -> _runtime.Program:
    """The runtime then plans a band's members one by one, or keeps a member on its template."""
    return assemble(_any_problem(), Work())
