"""Times the ways to run a contraction's costliest step, each within the whole contraction."""

import functools
import time
from collections.abc import Callable

from ... import _runtime
from ..._core.call import CONJUGATED, Call
from ..._cpu.planning.chains.planner import Override, PlannedChain
from ..._interop.views import View
from ..contraction_programs import Handover, choice_of, choosing, explored, planned, tuning_key
from ..plans.contraction import Bound
from .race import Budget
from .random_arrays import random_like
from .search import NothingToTune, Outcome, Way, best_of, require_time, settings_running
from .timing import Timed


def _untuned(*_: object) -> None:
    """An override that changes no step, and so sets aside what was saved."""


def require_tunable(bound: Bound) -> PlannedChain:
    """Returns the default. Allocates nothing. Raises NothingToTune."""
    chain = planned(bound.call, True, _untuned).way
    if isinstance(chain, Handover):
        raise NothingToTune("it does not run on gemmsmith's kernels")
    if not any(step.link.a for step in chain.steps):
        raise NothingToTune("it has no arithmetic to do")
    return chain


def search(bound: Bound, budget: Budget, on_step: Callable[[], None] = lambda: None) -> Outcome:
    """Reads and writes no element of the operands. Raises NothingToTune."""
    started = time.perf_counter()
    chain, call = require_tunable(bound), bound.call
    require_time(chain.cycles, [*call.inputs, *filter(None, [call.out])], call.threads, budget)
    operands = (
        View(random_like(x, seed), x.flags & CONJUGATED) for seed, x in enumerate(call.inputs)
    )
    scratch = Bound(bound.spec, tuple(operands), call.out and random_like(call.out))

    index, step = max(enumerate(chain.steps), key=lambda x: x[1].cycles)
    default = Way(chain.cycles, functools.partial(_compiled, scratch, call, _untuned))
    ways = {choice_of(index, step.option): default}
    for option in explored(step.link, step.request):
        choice = choice_of(index, option)
        cycles = chain.cycles - step.cycles + step._replace(option=option).cycles
        entrant = functools.partial(_compiled, scratch, call, choosing(choice))
        ways.setdefault(choice, Way(cycles, entrant))
    return best_of(ways, tuning_key(call), call.threads, budget, started, on_step)


def _compiled(bound: Bound, call: Call, override: Override) -> Timed:
    settings = settings_running(planned(call, True, override).image(), call)
    return functools.partial(_runtime.contract, *bound, settings)
