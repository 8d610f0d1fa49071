"""Times the ways to run one call, on scratch memory, and saves the quickest."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.lib.stride_tricks import as_strided

from ... import _runtime
from ..._core.call import CONJUGATED, PACKED, Arguments, Call
from ..._core.lowering import lower
from ..._core.operands import OUT, SLOT_NAMES, A, B
from ..._core.plan_store import clear_every_cache
from ..._cpu.machine import hardware
from ..._cpu.planning import planner, saved
from ..._cpu.planning.algorithms import small
from ..._cpu.planning.request import Candidate
from ..._cpu.planning.saved import Choice
from ..._interop.views import View
from ..cpu_programs import candidates_for, explored, handed_over, request_for
from .race import Budget, Verdict, race
from .random_arrays import random_like
from .timing import Timed

# Rates for ruling out, before anything is allocated, what cannot fit in the budget. The clock is
# as quick as any CPU's, so that little which would have fitted is lost.
_CYCLES_PER_SECOND = 6e9
_FILLED_BYTES_PER_SECOND = 1e9
_HOPELESS = 4  # times the default's estimate


class Outcome(NamedTuple):
    default: Choice
    winner: Choice
    offered: int
    verdict: Verdict
    key: str

    @property
    def choice(self) -> Choice | None:
        return self.winner if self.verdict.winner else None


class NothingToTune(Exception):
    """Says why."""


class OutOfTime(NothingToTune):
    """The budget is too short for a verdict."""


def require_tunable(arguments: Arguments) -> None:
    """Allocates nothing. Raises NothingToTune."""
    call = Call.of(arguments)
    problem = lower(call)
    if handed_over(call, problem):
        raise NothingToTune("it does not run on gemmsmith's kernels")
    if problem.a is None or 0 in problem.result.shape:
        raise NothingToTune("it has no arithmetic to do")
    request = request_for(call, is_hot=True)
    if request.is_small and small.is_tiny(request.machine, problem):
        raise NothingToTune("small problems share their kernels")


def search(
    arguments: Arguments, budget: Budget, on_step: Callable[[], None] = lambda: None
) -> Outcome:
    """Reads and writes no element of `arguments`. Raises NothingToTune."""
    started = time.perf_counter()
    require_tunable(arguments)
    _require_time(arguments, budget)
    arguments = _on_scratch(arguments)
    call = Call.of(arguments)
    problem = lower(call)
    request = request_for(call, is_hot=True)
    field = {_choice(x): x for x in planner.candidates(problem, request)[:1]}
    for candidate in explored(problem, request):
        field.setdefault(_choice(candidate), candidate)
    if len(field) == 1:
        raise NothingToTune("there is only one way to run it")

    # A call cannot be stopped, so one that is far slower than the default must not start.
    default, *others = field.values()
    hopeful = [
        x for x in others if x.cycles <= _HOPELESS * default.cycles or _fits(x, call, budget)
    ]
    field = {_choice(x): x for x in [default, *(hopeful or others[:1])]}

    entrants = [functools.partial(_compiled, x, arguments, call) for x in field.values()]
    left = budget._replace(seconds=budget.seconds - (time.perf_counter() - started))
    verdict = race(entrants, left, on_step)
    names, key = list(field), saved.problem_key(problem, request.machine.family)
    return Outcome(names[0], names[verdict.winner], len(names), verdict, key)


def keep(outcome: Outcome) -> None:
    """Saves a winner, or drops an earlier one. Raises OSError or UnusableFile."""
    if not outcome.verdict.is_decided:
        return
    before = saved.choices().get(outcome.key)
    saved.record(outcome.key, outcome.choice)
    if outcome.choice != before:
        clear_every_cache()  # or a result's bits would follow what happens to be cached


def _require_time(arguments: Arguments, budget: Budget) -> None:
    """Judges by estimates, because a single call may take far longer than the whole budget."""
    call = Call.of(arguments)
    arrays = [*filter(None, call.arrays[:OUT]), lower(call).result]
    filled = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
    left = budget._replace(seconds=budget.seconds - filled / _FILLED_BYTES_PER_SECOND)
    if not _fits(candidates_for(call, False)[0], call, left):
        raise OutOfTime


def _fits(candidate: Candidate, call: Call, budget: Budget) -> bool:
    cores = min(call.threads, hardware.usable_cores())
    return budget.allows(candidate.cycles / (cores * _CYCLES_PER_SECOND))


def _choice(candidate: Candidate) -> Choice:
    return Choice(candidate.name, candidate.variant)


def _on_scratch(arguments: Arguments) -> Arguments:
    """The caller's arrays may be uninitialised, which would skew the times."""
    call = Call.of(arguments)
    problem = lower(call)
    scratch: dict[int, Any] = {OUT: random_like(problem.result)}
    for slot, array in enumerate(call.arrays[:OUT]):
        if array is None or array.flags & PACKED:
            continue
        if slot == B and problem.is_symmetric:
            first = scratch[A]._array
            memory = as_strided(first, array.shape, array.strides)
        else:
            memory = random_like(array, slot)
        scratch[slot] = View(memory, array.flags & CONJUGATED)
    return arguments._replace(**{SLOT_NAMES[slot]: x for slot, x in scratch.items()})


def _compiled(candidate: Candidate, arguments: Arguments, call: Call) -> Timed:
    program = candidate.build()
    settings = _runtime.Settings(_runtime.Cache(1), lambda *_: program, 1, call.kernel)
    return functools.partial(_runtime.run, arguments, _runtime.Plan(arguments, settings))
