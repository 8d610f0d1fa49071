"""Answers the runtime with a program for one of NumPy's calls, or leaves the call to NumPy."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _runtime
from .._api.contraction_programs import Handover, planned
from .._api.cpu_programs import request_for
from .._api.programs import PLANNERS
from .._core.call import Call, Heat
from .._core.lowering import lower
from .._core.stack import with_roomy_stack
from .._cpu.planning import linalg, narrow, tall
from .._cpu.planning.request import Request
from .._cpu.schedule.assembly import Image
from .failures import planned_or_none
from .policy import MAX_WORKSPACE_BYTES, reason_to_leave


@with_roomy_stack
def plan_or_decline(description: tuple[Any, ...], heat: int) -> _runtime.Program:
    """Even `Heat(heat)` catches exceptions, so it too is kept off the caller's thread."""
    return planned_or_none(functools.partial(_program, description, heat)) or _declined()


def _program(description: tuple[Any, ...], heat: int) -> _runtime.Program | None:
    """None for a call that we leave, or a wrong one, for which NumPy has its own error."""
    call = Call.from_runtime(description)
    if plan := _PLANNERS.get(call.kind):
        image = plan(call, request_for(call, heat == Heat.HOT))
        return image.link() if image else None
    if reason_to_leave(call):
        return _declined(is_template=True)
    try:
        return PLANNERS[call.kind](call, Heat(heat)).link()
    except (TypeError, ValueError):
        if _is_well_formed(call):
            raise
        return None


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


def _declined(is_template: bool = False) -> _runtime.Program:
    """Any program with a fallback tells a hook to go on into NumPy."""
    return _runtime.Program(fallback=lambda *_: None, is_template=is_template)
