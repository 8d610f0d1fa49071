"""Times the ways to run one call, on scratch memory, and saves the quickest."""

import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from numpy.lib.stride_tricks import as_strided

from ... import _runtime
from ..._core import tuning_file
from ..._core.call import CONJUGATED, PACKED, Arguments, Array, Call, Heat
from ..._core.lowering import lower
from ..._core.operands import OUT, SLOT_NAMES, A, B
from ..._core.plan_store import clear_every_cache
from ..._core.settings import own_settings
from ..._core.tuning_file import Choice
from ..._core.tuning_key import Key
from ..._cpu.machine import hardware
from ..._cpu.planning import planner, saved
from ..._cpu.planning.algorithms import small
from ..._cpu.planning.request import Candidate
from ..._cpu.schedule.assembly import Image
from ..._interop.views import View
from ..cpu_programs import candidates_for, explored, handed_over, request_for
from .race import Budget, Entrant, Verdict, race
from .random_arrays import random_like
from .timing import Timed

# Rates for ruling out, before anything is allocated, what cannot fit in the budget. The clock is
# as quick as any CPU's, so that little which would have fitted is lost.
_CYCLES_PER_SECOND = 6e9
_FILLED_BYTES_PER_SECOND = 1e9
# A call cannot be stopped, so one that is estimated at this many times the default's time starts
# only if the budget admits it.
HOPELESS = 4


class Outcome(NamedTuple):
    default: Choice
    winner: Choice
    offered: int
    verdict: Verdict
    hardware: str
    key: Key

    @property
    def choice(self) -> Choice | None:
        return self.winner if self.verdict.winner else None


class Way(NamedTuple):
    cycles: float  # as estimated
    entrant: Entrant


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
    call = Call.of(arguments)
    arrays = [*filter(None, call.arrays[:OUT]), lower(call).result]
    require_time(next(candidates_for(call, Heat.WARM)).cycles, arrays, call.threads, budget)
    arguments = _on_scratch(arguments)
    call = Call.of(arguments)
    problem = lower(call)
    request = request_for(call, is_hot=True)
    ways: dict[Choice, Way] = {}
    for x in (*planner.candidates(problem, request)[:1], *explored(problem, request)):
        entrant = functools.partial(_compiled, x, arguments, call)
        ways.setdefault(Choice(x.name, x.variant), Way(x.cycles, entrant))
    key = saved.problem_key(problem, request)
    return best_of(ways, key, call.threads, budget, started, on_step)


def best_of(
    ways: dict[Choice, Way],
    key: Key,
    threads: int,
    budget: Budget,
    started: float,
    on_step: Callable[[], None],
) -> Outcome:
    """The first way is the default. The budget has been running since `started`."""
    default, *others = ways
    if not others:
        raise NothingToTune("there is only one way to run it")
    most = HOPELESS * ways[default].cycles
    hopeful = [
        x
        for x in others
        if ways[x].cycles <= most or budget.admits(_seconds(ways[x].cycles, threads))
    ]
    names = [default, *(hopeful or others[:1])]
    left = budget._replace(seconds=budget.seconds - (time.perf_counter() - started))
    verdict = race([ways[x].entrant for x in names], left, on_step)
    return Outcome(default, names[verdict.winner], len(names), verdict, saved.hardware_key(), key)


def keep(outcome: Outcome) -> None:
    """Saves a winner, or drops an earlier one. Raises OSError or UnusableFile."""
    where = outcome.hardware, outcome.key
    if outcome.verdict.is_decided and tuning_file.record(*where, outcome.choice):
        clear_every_cache()  # or a result's bits would follow what happens to be cached


def require_time(cycles: float, arrays: Iterable[Array], threads: int, budget: Budget) -> None:
    """Judges by estimates, because a single call may take far longer than the whole budget."""
    filled = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
    left = budget._replace(seconds=budget.seconds - filled / _FILLED_BYTES_PER_SECOND)
    if not left.allows(_seconds(cycles, threads)):
        raise OutOfTime


def _seconds(cycles: float, threads: int) -> float:
    return cycles / (min(threads, hardware.usable_cores()) * _CYCLES_PER_SECOND)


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


def settings_running(image: Image, call: Call) -> _runtime.Settings:
    program = image.link()
    return own_settings(lambda *_: program, call)


def _compiled(candidate: Candidate, arguments: Arguments, call: Call) -> Timed:
    settings = settings_running(candidate.image(), call)
    return functools.partial(_runtime.run, arguments, _runtime.Plan(arguments, settings))
