"""What the runtime calls when it has no program for a call. The disk is asked before the planner,
so a run that meets only known kinds of call imports neither that nor LLVM."""

import sys
from typing import Any

from .. import _runtime
from .._core.imports import can_import, late_import
from .._core.stack import with_roomy_stack
from .._cpu.jit import loader
from . import stored

_PLANNER = "gemmsmith._api.programs"


def program_for(
    description: tuple[Any, ...], heat: int, bucket: bytes | None, periods: int
) -> _runtime.Program | int:
    if description[-1]:  # its placement on a GPU
        program: _runtime.Program = late_import(_PLANNER).program_on_gpu(description)
        return program
    return program_on_cpu(description, heat, bucket, periods)


@with_roomy_stack
def program_on_cpu(
    description: tuple[Any, ...],
    heat: int,
    bucket: bytes | None,
    periods: int,
    planner: str = _PLANNER,
    policy: str = "",
) -> _runtime.Program | int:
    """`bucket` is the key of the call's bucket, if a template would be shared.

    `periods` is 0 if the call has no program yet. Otherwise it says how long its present program
    has run, and the answer may be a number of further periods to keep that program for.

    `planner` names the module whose `image_for` makes the plan. `policy` spells out anything else
    that this planner reads, so that it joins the stored program's key.
    """
    if periods and not can_import():
        return periods  # an import could fail just now, and the present program works
    place = stored.place_of(description, heat, bucket, policy)
    if place and (found := stored.read(place)):
        return loader.link(found)
    payback = late_import("gemmsmith._api.payback") if periods else None
    if payback and (wait := payback.before_planning(heat, periods, planner in sys.modules)):
        return int(wait)
    image = late_import(planner).image_for(description, heat)
    if payback and (wait := payback.before_compiling(heat, periods, image)):
        return int(wait)
    unlinked = image.unlinked()
    if place:
        stored.write(place, unlinked)
    return loader.link(unlinked)
