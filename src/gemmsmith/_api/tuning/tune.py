"""`gs.tune`"""

import contextlib
from collections.abc import Callable
from typing import Any

from ... import _runtime
from ..._cpu.planning import saved
from ..._interop.operands import is_for_gpu, on_host
from ..contractions import is_on_gpu
from ..plans import plan
from ..plans.binding import bind
from ..plans.contraction import CONTRACTIONS, Bound
from ..plans.cpu import Plan

SECONDS_EACH = 5.0
# A long call gets more, so that it can be timed at all.
LEAST_CALLS = 60


def tune(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Times the ways to run `function(*args, **kwargs)`, and returns the best as a Plan.

    A way that beats the default beyond noise is saved, and serves every later call of this shape,
    layout and dtype on this machine. The timing takes about five seconds, or sixty calls if that
    is longer, on scratch memory: no element of the arguments is read or written. Small
    problems and GPU operands get their default plan.
    """
    # Imported here to keep `import gemmsmith` light.
    from . import contraction_search
    from .race import Budget
    from .search import NothingToTune, keep, search

    budget = Budget(SECONDS_EACH, LEAST_CALLS)
    with contextlib.suppress(NothingToTune):
        if function in CONTRACTIONS:
            _, operands, out = _runtime.bind_contraction(function.__name__, *args, **kwargs)
            if not is_on_gpu(operands, out) and saved.is_usable():
                keep(contraction_search.search(Bound.of(function, *args, **kwargs), budget))
        elif not is_for_gpu(arguments := bind(function, *args, **kwargs)) and saved.is_usable():
            keep(search(on_host(arguments), budget))
    return plan(function, *args, algorithm=None, **kwargs)
