"""`gs.tune`"""

import contextlib
from collections.abc import Callable
from typing import Any

from ..._core import tuning_file
from ..._interop.conversion import device_of
from ..._interop.operands import on_host, unwrapped
from ..plans import plan
from ..plans.binding import bind
from ..plans.contraction import CONTRACTIONS, Bound
from ..plans.cpu import Plan

SECONDS_EACH = 5.0
# A long call gets more, so that it can be timed at all.
MIN_CALLS = 60


def tune(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Times the ways to run `function(*args, **kwargs)`, and returns the best as a Plan.

    A way that beats the default beyond noise is saved, and serves every later call of this shape,
    layout and dtype on this machine. The timing takes about five seconds, or sixty calls if that
    is longer, on scratch memory: no element of the arguments is read or written. Small
    problems on the CPU get their default plan.
    """
    # Imported here to keep `import gemmsmith` light.
    from . import contraction_search
    from .race import Budget
    from .search import NothingToTune, keep, search

    budget = Budget(SECONDS_EACH, MIN_CALLS)
    with contextlib.suppress(NothingToTune):
        if not tuning_file.is_usable():
            raise NothingToTune("nothing could be saved")
        operands = map(unwrapped, (*args, *kwargs.values()))
        if there := [x for x in operands if device_of(x).startswith("cuda")]:
            default: Any = plan(function, *args, algorithm=None, **kwargs)
            from . import gpu_search  # only now is CuPy known to be there

            keep(gpu_search.search(default, there[0], budget))
        elif function in CONTRACTIONS:
            keep(contraction_search.search(Bound.of(function, *args, **kwargs), budget))
        else:
            keep(search(on_host(bind(function, *args, **kwargs)), budget))
    return plan(function, *args, algorithm=None, **kwargs)
