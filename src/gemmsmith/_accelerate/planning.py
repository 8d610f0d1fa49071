"""Plans one of NumPy's calls, or declines it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._api.contraction_programs import Handover, planned
from .._api.cpu_programs import request_for
from .._api.programs import PLANNERS
from .._core.call import Array, Call, Heat
from .._core.lowering import lower
from .._cpu.jit.loader import decline
from .._cpu.planning import linalg, narrow, tall
from .._cpu.planning.request import Request
from .._cpu.schedule.assembly import Image
from .policy import MAX_WORKSPACE_BYTES, reason_to_leave

_DECLINED = Image(Array(np.dtype(bool), (), ()), fallback=decline)


def image_for(description: tuple[Any, ...], heat: int) -> Image:
    """Declines a call that we leave, and a wrong one, for which NumPy has its own error."""
    call = Call.from_runtime(description)
    if plan := _PLANNERS.get(call.kind):
        return plan(call, request_for(call, heat == Heat.HOT)) or _DECLINED
    if reason_to_leave(call):
        return _DECLINED._replace(is_template=True)
    try:
        return PLANNERS[call.kind](call, Heat(heat))
    except (TypeError, ValueError):
        if _is_well_formed(call):
            raise
        return _DECLINED


def _contraction(call: Call, request: Request) -> Image | None:
    plan = planned(call, request.is_hot, max_workspace=MAX_WORKSPACE_BYTES)
    fits = not isinstance(plan.way, Handover) and plan.way.workspace_bytes <= MAX_WORKSPACE_BYTES
    return plan.image() if fits else None


# Those that may decline, and the kinds of call that only hooks make.
_PLANNERS: dict[str, Callable[[Call, Request], Image | None]] = {
    "einsum": _contraction,
    "tensordot": _contraction,
    "linalg": linalg.image_for,
    "narrow": narrow.image_for,
    "tall": tall.image_for,
}


def _is_well_formed(call: Call) -> bool:
    try:
        lower(call)
    except (TypeError, ValueError):
        return False
    return True
