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
    description: tuple[Any, ...], heat: int, bucket: bytes | None, usage: tuple[int, int]
) -> _runtime.Program | int:
    if description[-1]:  # its placement on a GPU
        program: _runtime.Program = late_import(_PLANNER).program_on_gpu(description)
        return program
    return program_on_cpu(description, heat, bucket, usage)


@with_roomy_stack
def program_on_cpu(
    description: tuple[Any, ...],
    heat: int,
    bucket: bytes | None,
    usage: tuple[int, int],
    planner: str = _PLANNER,
    policy: str = "",
) -> _runtime.Program | int:
    """`bucket` is the key of the call's bucket, if a template would be shared.

    `usage` says how long the call's present program has run, in periods and in nanoseconds. Both
    are 0 if it has none. Otherwise the answer may be a number of further periods to keep it for.

    `planner` names the module whose `image_for` makes the plan. `policy` spells out anything else
    that this planner reads, so that it joins the stored program's key.
    """
    periods, _ = usage
    if periods and not can_import():
        return periods  # an import could fail just now, and the present program works
    place = stored.place_of(description, heat, bucket, policy)
    if place and (found := stored.read(place)):
        return loader.link(found)
    payback = late_import("gemmsmith._api.payback") if periods else None
    if payback and (wait := payback.before_planning(heat, usage, planner in sys.modules)):
        return int(wait)
    image = late_import(planner).image_for(description, heat)
    if payback and (wait := payback.before_compiling(heat, usage, image)):
        return int(wait)
    unlinked = image.unlinked()
    if place:
        stored.write(place, unlinked)
    return loader.link(unlinked)
